import math

import pytest
import torch

from imfa import ops
from tests.ops.cases import linear

WILD = [math.nan, math.inf, -math.inf, 1e30, -1e30, 3e9, -7.0]


def test_a_ramp_gives_back_the_position(target):
    """Each cell holds its own centre, so any blend of levels returns the point itself."""

    def ramp(height, width):
        y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        return torch.stack([(x + 0.5) / width, (y + 0.5) / height])[None].to(target.device)

    points = 0.2 + 0.6 * torch.rand(1, 20, 2, device=target.device)
    logits = torch.randn(1, 20, 2, device=target.device)
    out = ops.sample_keypoints([ramp(9, 14), ramp(4, 5)], points, logits)
    torch.testing.assert_close(out, points)


def test_half_of_a_read_at_the_border_is_zero_and_so_is_half_the_bias(target):
    features = torch.full((1, 1, 4, 4), 6.0, device=target.device)
    layer = ops.Affine(features.new_tensor([[2.0]]), features.new_tensor([10.0]))
    points, logits = features.new_tensor([[[0, 0.5]]]), features.new_zeros(1, 1, 1)
    assert ops.sample_keypoints([features], points, logits, projections=[layer]).item() == 11


@pytest.mark.parametrize("reference", [False, True])
def test_wild_points_read_zeros_and_pass_no_gradient(target, reference):
    wild = [[value, 0.5] for value in WILD] + [[0.5, value] for value in WILD]
    points = torch.tensor([wild], device=target.device, requires_grad=True)
    logits = torch.randn(1, len(wild), 2, device=target.device, requires_grad=True)
    maps = [torch.randn(1, 8, n, n, device=target.device, requires_grad=True) for n in (5, 1)]
    layer = ops.Affine(*(x.to(target.device) for x in linear(8, 8)))
    with ops.use_reference(reference):
        out = ops.sample_keypoints(maps, points, logits, projections=[layer])
    grads = torch.autograd.grad(out.sum(), [points, logits, *maps])
    assert all((x == 0).all() for x in (out, *grads))


@pytest.mark.parametrize(("images", "count"), [(0, 3), (2, 0)])
def test_empty(target, images, count):
    features = torch.randn(images, 8, 3, 3, device=target.device, requires_grad=True)
    points, logits = features.new_zeros(images, count, 2), features.new_zeros(images, count, 1)
    out = ops.sample_keypoints([features], points, logits)
    out.sum().backward()
    assert out.shape == (images, count, 8)
    assert torch.equal(features.grad, torch.zeros_like(features))


@pytest.mark.parametrize("used", [[0, 1, 2], [0], [2], [1]])
def test_calls_on_one_source_add_up_their_gradients(target, used):
    maps = [torch.randn(2, 8, n, n + 1, device=target.device) for n in (9, 5, 3)]
    trained = [level.requires_grad_() for level in maps[1:]]
    calls = [
        (maps[0].new_empty(2, 11, 2).uniform_(), maps[0].new_zeros(2, 11, 3)) for _ in range(3)
    ]

    def gradients():
        source = ops.KeypointSource(maps)
        outs = [source.sample(*call) for call in calls]
        loss = sum(outs[i].square().sum() for i in used) + maps[1].sum()
        first = torch.autograd.grad(loss, trained, retain_graph=True)
        return *first, *torch.autograd.grad(loss, trained)

    fused = gradients()
    with ops.use_reference():
        torch.testing.assert_close(fused, gradients())


def test_threads_do_not_change_the_result():
    features = torch.randn(2, 64, 40, 40, requires_grad=True)
    points, logits = torch.rand(2, 900, 2), torch.zeros(2, 900, 1)
    threads, grads = torch.get_num_threads(), []
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        out = ops.sample_keypoints([features], points, logits)
        grads += torch.autograd.grad(out, features, out)
    assert torch.equal(grads[0], grads[1])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"features": torch.zeros(2, 4, 3, 3)}, ValueError, "list of 1 to 8 feature maps"),
        ({"features": []}, ValueError, "list of 1 to 8 feature maps"),
        ({"features": [torch.zeros(4, 3, 3)]}, ValueError, r"features\[0\] must be \[B, C, H, W\]"),
        ({"features": [torch.zeros(2, 4, 0, 3)]}, ValueError, "no cells"),
        ({"features": [torch.zeros(2, 4, 3, 3).long()]}, TypeError, "floating-point.*int64"),
        ({"features": [torch.zeros(2, n, 3, 3) for n in (4, 5)]}, ValueError, r"got \[4, 5\]"),
        ({"points": torch.zeros(1, 5, 2)}, ValueError, r"points must be \[2, N, 2\], got \[1, 5"),
        ({"points": torch.zeros(2, 5, 2, device="meta")}, ValueError, "points is on meta"),
        ({"scale_logits": torch.zeros(2, 5, 3)}, ValueError, r"scale_logits must be \[2, 5, 1\]"),
        ({"valid_ratios": torch.zeros(2, 2)}, ValueError, r"valid_ratios must be \[2, 1, 2\]"),
        ({"projections": [linear(4, 3)]}, ValueError, r"projections\[0\].weight must be \[C, 4\]"),
        ({"projections": [torch.nn.Linear(4, 4).double()]}, TypeError, "float64.*autocast"),
    ],
)
def test_wrong_arguments_are_named(change, error, message):
    arguments = {
        "features": [torch.zeros(2, 4, 3, 3)],
        "points": torch.zeros(2, 5, 2),
        "scale_logits": torch.zeros(2, 5, 1),
    }
    with pytest.raises(error, match=message):
        ops.sample_keypoints(**arguments | change)
