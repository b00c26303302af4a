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
    embed: Layer | None,
    position: Tensor | None,
    blocks: Sequence[BlockWeights],
    heads: int,
    *,
    eps: float = 1e-6,
    mean: bool = True,
) -> Tensor:
    """Embeds each RoI's tokens, runs the blocks over them, and returns their mean.

    Args:
        tokens: [R, T, C].
        embed: a linear layer from C to D channels.
        position: [T, D], added after `embed`.
        blocks: one or more, each attending within an RoI.
        heads: of the attention. Up to 64 tokens in heads of 32 channels have their own kernel.
        mean: with False, returns the tokens [R, T, D]. A second call, with no `embed` and no
            `position`, can take some of them through further blocks.

    Returns:
        [R, D], in the tokens' dtype or autocast's.
    """
    _check(tokens, embed, position, blocks, heads)
    decode = _fused if backend.has_kernels(tokens) else reference
    options = embed, position, blocks, heads, eps, mean
    if decode is _fused and tokens.is_cpu:
        size = max(
            1, backend.CPU_CHUNK_ELEMENTS // (tokens.shape[1] * blocks[0].fc1.weight.shape[0])
        )
        out = torch.cat([decode(chunk, *options) for chunk in tokens.split(size)])
    else:
        out = decode(tokens, *options)
    return out.to(backend.result_dtype(tokens))


def reference(
    tokens: Tensor,
    embed: Layer | None,
    position: Tensor | None,
    blocks: Sequence[BlockWeights],
    heads: int,
    eps: float,
    mean: bool = True,
) -> Tensor:
    """The definition of `decode_roi_tokens`."""

    def apply(layer: Layer, x: Tensor) -> Tensor:
        return F.linear(x, layer.weight, layer.bias)

    def norm(layer: Layer, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], layer.weight, layer.bias, eps)

    x = tokens if embed is None else apply(embed, tokens)
    x = x if position is None else x + position
    for block in blocks:
        q, k, v = apply(block.qkv, norm(block.norm1, x)).chunk(3, dim=2)
        x = x + apply(block.proj, attention.reference(q, k, v, heads))
        x = x + apply(block.fc2, F.gelu(apply(block.fc1, norm(block.norm2, x))))
    return x.mean(1) if mean else x


def _fused(
    tokens: Tensor,
    embed: Layer | None,
    position: Tensor | None,
    blocks: Sequence[BlockWeights],
    heads: int,
    eps: float,
    mean: bool = True,
) -> Tensor:
    """Each residual sum is done by the norm after it."""
    update = tokens if embed is None else linear(tokens, embed.weight, embed.bias)
    stream = blocks[0].norm1.weight.new_zeros(update.shape[1:]) if position is None else position
    for index, block in enumerate(blocks, 1):
        stream, x = add_norm(stream, update, block.norm1, eps)
        hidden = self_attention(linear(x, block.qkv.weight, block.qkv.bias), heads)
        update = linear(hidden, block.proj.weight, block.proj.bias)
        stream, x = add_norm(stream, update, block.norm2, eps)
        hidden = linear_gelu(x, block.fc1)
        # The mean commutes with the last layer, which then runs on one token of each RoI.
        if mean and index == len(blocks):
            stream, hidden = stream.mean(1), hidden.mean(1)
        update = linear(hidden, block.fc2.weight, block.fc2.bias)
    return stream + update


def _check(
    tokens: Tensor,
    embed: Layer | None,
    position: Tensor | None,
    blocks: Sequence[BlockWeights],
    heads: int,
) -> None:
    check("tokens", tokens, "RTC", tokens)
    _, length, width = tokens.shape
    if embed is not None:
        check_layer("embed", embed, ("D", width), tokens)
        width = embed.weight.shape[0]
    if position is not None:
        check_like("position", position, (length, width), tokens)
    if not (blocks and length and width):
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
