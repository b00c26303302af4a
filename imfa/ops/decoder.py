"""imTED's box head: the MAE decoder over the tokens of every RoI."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from imfa.ops import attention, backend
from imfa.ops.arguments import Layer, check, check_layer, check_like
from imfa.ops.blocks import add_norm, linear_gelu, self_attention
from imfa.ops.linear import linear


class BlockWeights(NamedTuple):
    """A pre-norm transformer block."""

    norm1: Layer
    qkv: Layer
    proj: Layer
    norm2: Layer
    fc1: Layer
    fc2: Layer


def decode_roi_tokens(
    tokens: Tensor,
    embed: Layer,
    position: Tensor,
    blocks: Sequence[BlockWeights],
    heads: int,
    *,
    eps: float = 1e-6,
) -> Tensor:
    """Embeds each RoI's tokens, runs the blocks over them, and returns their mean.

    Args:
        tokens: [R, T, C].
        embed: a linear layer from C to D channels.
        position: [T, D], added after `embed`.
        blocks: one or more, each attending within an RoI.
        heads: of the attention. Up to 64 tokens in heads of 32 channels have their own kernel.

    Returns:
        [R, D], in the tokens' dtype or autocast's.
    """
    _check(tokens, embed, position, blocks, heads)
    decode = _fused if backend.has_kernels(tokens) else reference
    if decode is _fused and tokens.is_cpu:
        size = max(
            1, backend.CPU_CHUNK_ELEMENTS // (tokens.shape[1] * blocks[0].fc1.weight.shape[0])
        )
        chunks = tokens.split(size)
        out = torch.cat([decode(chunk, embed, position, blocks, heads, eps) for chunk in chunks])
    else:
        out = decode(tokens, embed, position, blocks, heads, eps)
    return out.to(backend.result_dtype(tokens))


def reference(
    tokens: Tensor,
    embed: Layer,
    position: Tensor,
    blocks: Sequence[BlockWeights],
    heads: int,
    eps: float,
) -> Tensor:
    """The definition of `decode_roi_tokens`."""

    def apply(layer: Layer, x: Tensor) -> Tensor:
        return F.linear(x, layer.weight, layer.bias)

    def norm(layer: Layer, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], layer.weight, layer.bias, eps)

    x = apply(embed, tokens) + position
    for block in blocks:
        q, k, v = apply(block.qkv, norm(block.norm1, x)).chunk(3, dim=2)
        x = x + apply(block.proj, attention.reference(q, k, v, heads))
        x = x + apply(block.fc2, F.gelu(apply(block.fc1, norm(block.norm2, x))))
    return x.mean(1)


def _fused(
    tokens: Tensor,
    embed: Layer,
    position: Tensor,
    blocks: Sequence[BlockWeights],
    heads: int,
    eps: float,
) -> Tensor:
    """Each branch's last linear layer waits for the next norm, which also does the residual sum."""
    stream, hidden, pending = position, tokens, embed
    for block in blocks:
        stream, x = add_norm(stream, linear(hidden, pending.weight, pending.bias), block.norm1, eps)
        hidden = self_attention(linear(x, block.qkv.weight, block.qkv.bias), heads)
        update = linear(hidden, block.proj.weight, block.proj.bias)
        stream, x = add_norm(stream, update, block.norm2, eps)
        hidden, pending = linear_gelu(x, block.fc1), block.fc2
    # The mean commutes with the last layer, which then runs on one token of each RoI.
    return stream.mean(1) + linear(hidden.mean(1), pending.weight, pending.bias)


def _check(
    tokens: Tensor, embed: Layer, position: Tensor, blocks: Sequence[BlockWeights], heads: int
) -> None:
    check("tokens", tokens, "RTC", tokens)
    check_layer("embed", embed, ("D", tokens.shape[2]), tokens)
    width = embed.weight.shape[0]
    check_like("position", position, (tokens.shape[1], width), tokens)
    if not blocks or 0 in position.shape:
        raise ValueError("decode_roi_tokens needs at least one block, one token and one channel")
    if heads < 1 or width % heads:
        raise ValueError(f"heads must divide the width {width}, got {heads}")
    for index, block in enumerate(blocks):
        check_layer(f"blocks[{index}].fc1", block.fc1, ("hidden", width), tokens)
        shapes = {
            "norm1": (width,),
            "qkv": (3 * width, width),
            "proj": (width, width),
            "norm2": (width,),
            "fc2": (width, block.fc1.weight.shape[0]),
        }
        for name, shape in shapes.items():
            check_layer(f"blocks[{index}].{name}", getattr(block, name), shape, tokens)
