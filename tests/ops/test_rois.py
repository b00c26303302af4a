import math

import pytest
import torch

from imfa import ops
from imfa.ops import backend
from imfa.ops.rois import box_levels
from tests.ops import cases


def on(device, layer):
    return ops.Affine(*(x.to(device) for x in layer))


def test_levels_follow_the_fpn_paper():
    rois = cases.boxes(5000, 1, 600).double()
    rois[:3, 1:] = torch.tensor([[0, 0, side, side] for side in (112, 224, 448)])
    size = (rois[:, 3:] - rois[:, 1:3]).prod(1).sqrt()
    expected = (4 + torch.log2(size / 224)).floor().clamp(2, 5) - 2
    assert torch.equal(box_levels(rois, [4, 8, 16, 32]), expected.long())


@pytest.mark.parametrize("reference", [False, True])
def test_unusable_boxes_pool_zeros(target, reference):
    rois = torch.tensor(
        [
            [0, math.nan, 0, 20, 20],
            [0, 0, 0, math.inf, 20],
            [0, -math.inf, -math.inf, math.inf, math.inf],
            [0, -1e30, -1e30, 1e30, 1e30],
            [0, 0, 0, 1e6, 20],
            [0, 1e7, 1e7, 1e7 + 64, 1e7 + 64],
            [0, -900, 0, -800, 20],
            [0, 20, 20, 10, 30],
            [0, 20, 20, 10, 10],
            [0, 20, 20, 20, 20],
            [1, 0, 0, 20, 20],
            [-1, 0, 0, 20, 20],
            [math.nan, 0, 0, 20, 20],
        ],
        device=target.device,
    )
    maps = [torch.randn(1, 8, n, n, device=target.device, requires_grad=True) for n in (4, 8, 2)]
    norm, projection = on(target.device, cases.norm(8)), on(target.device, cases.linear(8, 8))
    modulation = ops.Modulation(maps[1:], [8, 32], projection, norm.weight)
    with ops.use_reference(reference):
        tokens = ops.roi_tokens(maps[:1], [16], rois, norm, modulation)
    assert torch.equal(tokens, norm.bias.expand(len(rois), 49, 8))
    assert all((grad == 0).all() for grad in torch.autograd.grad(tokens.square().sum(), maps))


def test_many_boxes_wide_bins_and_exact_borders(target):
    """More boxes, cells in a bin and bins on a tile than a warp has lanes."""
    special = [[0, -16, -16, 96, 96], [1, 0, 0, 700, 640], [0, 5, 5, 5.01, 5.01], [0, -8, 0, 8, 16]]
    rois = torch.cat([torch.tensor(special), cases.boxes(40, 2, 200)])
    case = cases.Case(
        lambda values, _: ops.roi_tokens(
            [values["map"]], [8], rois.to(values["map"].device), values["norm"], eps=1e-2
        ),
        {"map": torch.randn(2, 8, 50, 60), "norm": cases.norm(8)},
        {},
    )
    results = case.results(target.device, torch.float32)
    with ops.use_reference():
        truths = case.results("cpu", torch.float64)
    torch.testing.assert_close(results, truths, atol=3e-4, rtol=1e-4)


@pytest.mark.parametrize("images", [0, 2])
def test_no_boxes(target, images):
    features = torch.randn(images, 8, 3, 3, device=target.device, requires_grad=True)
    norm, projection = on(target.device, cases.norm(8)), on(target.device, cases.linear(8, 8))
    modulation = ops.Modulation([features], [16], projection, norm.bias)
    weight = norm.weight.requires_grad_()
    tokens = ops.roi_tokens([features], [16], features.new_zeros(0, 5), norm, modulation)
    assert tokens.shape == (0, 49, 8)
    assert all((grad == 0).all() for grad in torch.autograd.grad(tokens.sum(), [features, weight]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rois": torch.zeros(3, 4)}, r"rois must be \[R, 5\], got \[3, 4\]"),
        ({"strides": [8, 16]}, "needs 1 positive integer strides"),
        ({"strides": [1 / 16]}, "positive integer strides"),
        ({"norm": cases.norm(5)}, r"norm.weight must be \[4\]"),
        ({"side": 0}, "side must be"),
        (
            {"modulation": ops.Modulation([torch.zeros(2, 4, 3, 3)], [4], None, None)},
            r"modulation.pyramid\[0\] must be \[1, C, H, W\]",
        ),
    ],
)
def test_wrong_arguments_are_named(change, message):
    arguments = {
        "features": [torch.zeros(1, 4, 3, 3)],
        "strides": [16],
        "rois": torch.zeros(3, 5),
        "norm": cases.norm(4),
    }
    with pytest.raises(ValueError, match=message):
        ops.roi_tokens(**arguments | change)


@pytest.mark.parametrize("seed", range(6))
def test_inference_in_chunks_gives_the_same_tokens(seed, monkeypatch):
    monkeypatch.setattr(backend, "CPU_CHUNK_ELEMENTS", 1)
    case = cases.draw(cases.rois, seed)
    arguments = case.prepared("cpu", torch.float32)
    whole = case.call(*arguments)
    with torch.no_grad():
        torch.testing.assert_close(case.call(*arguments), whole)
