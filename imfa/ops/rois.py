"""imTED's RoI features: pooled, modulated by the pyramid, and normalised, as tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torchvision.ops import roi_align

from imfa.ops import backend
from imfa.ops.arguments import Layer, check, check_layer, check_like, check_maps
from imfa.ops.linear import linear, pack_projections, project_map
from imfa.ops.schemas import LEVEL_CELLS, MAX_BOX_CELLS, MAX_ROW_WIDTH, real_dtype


class Modulation(NamedTuple):
    """The multi-scale feature modulator's term: `factor` * RoIAlign(`projection`(`pyramid`))."""

    pyramid: Sequence[Tensor]  # maps [B, P, H_l, W_l], finest first
    strides: Sequence[int]
    projection: Layer  # P to C channels
    factor: Tensor  # [C]


def roi_tokens(
    features: Sequence[Tensor],
    strides: Sequence[int],
    rois: Tensor,
    norm: Layer,
    modulation: Modulation | None = None,
    *,
    side: int = 7,
    eps: float = 1e-6,
) -> Tensor:
    """LayerNorm(RoIAlign(features) + the modulation), one token for each bin.

    RoIAlign is half-pixel aligned and samples adaptively (Detectron2's ROIAlignV2). Given several
    maps, a box reads the coarsest on which its mean side spans 14 cells, or else the finest. It
    pools zeros if it is empty, non-finite, over 2048 cells long or names no image of the batch.

    Args:
        features: maps [B, C, H_l, W_l], finest first; imTED has one. Channels-last is fastest.
        strides: pixels per cell of each map.
        rois: [R, 5], the image's index and then x1, y1, x2, y2 in pixels. It gets no gradient.
        norm: a LayerNorm over C channels.
        modulation: what to add before the norm.
        side: bins along each axis.

    Returns:
        [R, side * side, C] in row-major order, in the features' dtype or autocast's.
    """
    _check(features, strides, rois, norm, modulation, side)
    first = features[0]
    rois = rois.detach().to(real_dtype(first)).contiguous()
    if not backend.has_kernels(first) or first.shape[1] > MAX_ROW_WIDTH:
        tokens = reference(features, strides, rois, norm, modulation, side, eps)
        return tokens.to(backend.result_dtype(first))

    dtype = backend.kernel_dtype(first)

    def prepare(maps: Sequence[Tensor]) -> list[Tensor]:
        return [level.to(dtype).contiguous(memory_format=torch.channels_last) for level in maps]

    maps, training = prepare(features), torch.is_grad_enabled()
    weight, bias = norm.weight.to(dtype).contiguous(), norm.bias.to(dtype).contiguous()
    if modulation is not None:
        pyramid = prepare(modulation.pyramid)
        matrix = (pack_projections([modulation.projection]) * modulation.factor[:, None]).to(dtype)

    def tokens_of(rois: Tensor) -> Tensor:
        addend = None
        if modulation is not None:
            pooled = _Pool.apply(rois, list(modulation.strides), side, *pyramid)
            addend = linear(pooled, matrix).to(dtype).contiguous()
        return _PoolNorm.apply(
            rois, list(strides), side, eps, training, addend, weight, bias, *maps
        )

    # In training each chunk would have its own dense gradients.
    size = max(1, backend.CPU_CHUNK_ELEMENTS // (side * side * len(weight)))
    if training or not first.is_cpu or modulation is None or len(rois) <= size:
        return tokens_of(rois).to(backend.result_dtype(first))
    tokens = first.new_empty(len(rois), side * side, len(weight), dtype=backend.result_dtype(first))
    for chunk, out in zip(rois.split(size), tokens.split(size), strict=True):
        out.copy_(tokens_of(chunk))
    return tokens


def reference(
    features: Sequence[Tensor],
    strides: Sequence[int],
    rois: Tensor,
    norm: Layer,
    modulation: Modulation | None,
    side: int,
    eps: float,
) -> Tensor:
    """The definition of `roi_tokens`."""
    pooled = align(features, strides, rois, side)
    if modulation is not None:
        pyramid = [project_map(level, modulation.projection) for level in modulation.pyramid]
        factor = modulation.factor[:, None, None]
        pooled = pooled + factor * align(pyramid, modulation.strides, rois, side)
    tokens = pooled.flatten(2).transpose(1, 2)
    weight, bias = norm.weight.to(tokens.dtype), norm.bias.to(tokens.dtype)
    return F.layer_norm(tokens, weight.shape, weight, bias, eps)


def box_levels(rois: Tensor, strides: Sequence[int]) -> Tensor:
    """The index of the map that each box reads."""
    area = (rois[:, 3] - rois[:, 1]) * (rois[:, 4] - rois[:, 2])
    start = torch.zeros_like(area, dtype=torch.int64)
    return sum((area >= (LEVEL_CELLS * stride) ** 2 for stride in strides[1:]), start)


def align(maps: Sequence[Tensor], strides: Sequence[int], rois: Tensor, side: int) -> Tensor:
    """RoIAlign in PyTorch, each box from its own level: [R, C, side, side]."""
    image, sizes = rois[:, 0], rois[:, 3:] - rois[:, 1:3]
    usable = (image >= 0) & (image < maps[0].shape[0]) & (sizes > 0).all(1)
    levels = box_levels(rois, strides)
    pooled = rois.new_zeros(rois.shape[0], maps[0].shape[1], side, side)
    for level, (features, stride) in enumerate(zip(maps, strides, strict=True)):
        chosen = usable & (levels == level) & (sizes <= MAX_BOX_CELLS * stride).all(1)
        pooled[chosen] = roi_align(
            features.to(rois.dtype), rois[chosen], side, 1 / stride, aligned=True
        )
    return pooled


def _spread(ctx: Any, rois: Tensor, grad: Tensor) -> list[Tensor | None]:
    """The gradients of the maps, which are the last inputs of `ctx`'s function."""
    # The boxes before each image's first, and up to its last, so that the kernel scans no others.
    mine = rois[:, 0].floor() == torch.arange(ctx.shapes[0][0], device=rois.device)[:, None]
    seen = mine.cumsum(1)
    spans = torch.stack([seen == 0, seen - mine.int() < seen[:, -1:]], 1).sum(2, dtype=torch.int32)
    grads: list[Tensor | None] = []
    for level, shape in enumerate(ctx.shapes):
        grads.append(None)
        if ctx.needs_input_grad[level - len(ctx.shapes)]:
            grads[level] = backend.empty_map(grad, shape)
            rows = grad.flatten(0, 1)[:, : shape[1]]
            backend.kernels.spread_rois(
                grads[level], rows, rois, ctx.strides, ctx.side, spans, level
            )
    return grads


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rois: Tensor, strides: list[int], side: int, *maps: Tensor) -> Tensor:
        ctx.save_for_backward(rois)
        ctx.strides, ctx.side, ctx.shapes = strides, side, [level.shape for level in maps]
        return backend.kernels.pool_rois(list(maps), rois, strides, side)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *_spread(ctx, ctx.saved_tensors[0], grad.contiguous())


class _PoolNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        rois: Tensor,
        strides: list[int],
        side: int,
        eps: float,
        training: bool,
        addend: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        *maps: Tensor,
    ) -> Tensor:
        tokens, total = backend.kernels.pool_norm_rois(
            list(maps), rois, strides, side, addend, weight, bias, eps, training
        )
        ctx.save_for_backward(rois, total, weight)
        ctx.strides, ctx.side, ctx.shapes = strides, side, [level.shape for level in maps]
        ctx.eps, ctx.has_addend = eps, addend is not None
        return tokens

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rois, total, weight = ctx.saved_tensors
        grad_total, _, grad_norm = backend.kernels.add_norm_backward(
            None, grad.contiguous(), total, weight, ctx.eps
        )
        grad_addend = grad_total if ctx.has_addend else None
        grad_maps = _spread(ctx, rois, grad_total)
        return None, None, None, None, None, grad_addend, *grad_norm.to(weight.dtype), *grad_maps


def _check_levels(
    name: str, maps: Sequence[Tensor], strides: Sequence[int], beside: Tensor | None
) -> None:
    check_maps(name, maps, beside)
    if any(level.shape[1] != maps[0].shape[1] for level in maps):
        raise ValueError(f"{name} must have equal channels, got {[m.shape[1] for m in maps]}")
    if len(strides) != len(maps) or not all(isinstance(s, int) and s > 0 for s in strides):
        raise ValueError(f"{name} needs {len(maps)} positive integer strides, got {strides}")


def _check(
    features: Sequence[Tensor],
    strides: Sequence[int],
    rois: Tensor,
    norm: Layer,
    modulation: Modulation | None,
    side: int,
) -> None:
    _check_levels("features", features, strides, None)
    first, width = features[0], features[0].shape[1]
    check("rois", rois, ("R", 5), first)
    check_layer("norm", norm, (width,), first)
    if not 1 <= side <= 1024:
        raise ValueError(f"side must be from 1 to 1024, got {side}")
    if modulation is not None:
        _check_levels("modulation.pyramid", modulation.pyramid, modulation.strides, first)
        shape = (width, modulation.pyramid[0].shape[1])
        check_layer("modulation.projection", modulation.projection, shape, first)
        check_like("modulation.factor", modulation.factor, (width,), first)
