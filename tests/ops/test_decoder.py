import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree

from imfa import ops
from imfa.ops import backend
from tests.ops import cases


def test_agrees_with_pytorchs_transformer_layer_across_chunks(monkeypatch):
    monkeypatch.setattr(backend, "CPU_CHUNK_ELEMENTS", 49 * 256 * 12)
    layers = [
        nn.TransformerEncoderLayer(64, 2, 256, 0, "gelu", 1e-6, batch_first=True, norm_first=True)
        for _ in range(2)
    ]
    blocks = [
        ops.BlockWeights(
            layer.norm1,
            ops.Affine(layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias),
            layer.self_attn.out_proj,
            layer.norm2,
            layer.linear1,
            layer.linear2,
        )
        for layer in layers
    ]
    tokens, embed, position = torch.randn(29, 49, 24), nn.Linear(24, 64), torch.randn(49, 64)
    expected = nn.Sequential(*layers)(embed(tokens) + position).mean(1)
    torch.testing.assert_close(ops.decode_roi_tokens(tokens, embed, position, blocks, 2), expected)


def arguments(count):
    return {
        "tokens": torch.randn(count, 49, 8),
        "embed": cases.linear(32, 8),
        "position": torch.randn(49, 32),
        "blocks": [cases.block(32, 64)],
    }


def test_no_rois_still_give_every_weight_a_gradient(target):
    for dtype in target.dtypes:
        values, _ = cases.Case(None, arguments(0), {}).prepared(target.device, dtype)
        out = ops.decode_roi_tokens(**values, heads=1)
        assert out.shape == (0, 32)
        grads = torch.autograd.grad(out.sum(), pytree.tree_leaves(values))
        assert all((grad == 0).all() for grad in grads)


def test_a_non_finite_roi_spoils_no_other(target):
    for dtype in target.dtypes:
        values = arguments(3)
        values["tokens"][1, 4, 2] = torch.nan
        values, _ = cases.Case(None, values, {}).prepared(target.device, dtype)
        out = ops.decode_roi_tokens(**values, heads=1)
        assert out.isfinite().all(1).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"heads": 5}, "heads must divide the width 32, got 5"),
        ({"blocks": []}, "at least one block"),
        ({"position": torch.zeros(50, 32)}, r"position must be \[49, 32\]"),
        ({"blocks": [cases.block(16, 64)]}, r"blocks\[0\].fc1.weight must be \[hidden, 32\]"),
    ],
)
def test_wrong_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        ops.decode_roi_tokens(**arguments(2) | {"heads": 1} | change)


def test_some_rois_can_go_on_from_an_earlier_call(path):
    values = arguments(5)
    blocks = [cases.block(32, 64) for _ in range(3)]
    values, _ = cases.Case(None, values | {"blocks": blocks}, {}).prepared("cpu", torch.float64)
    blocks, kept, values["heads"] = values.pop("blocks"), [0, 3], 1
    tokens = ops.decode_roi_tokens(**values, blocks=blocks[:1], mean=False)
    resumed = ops.decode_roi_tokens(tokens[kept], None, None, blocks[1:], 1)
    torch.testing.assert_close(resumed, ops.decode_roi_tokens(**values, blocks=blocks)[kept])
