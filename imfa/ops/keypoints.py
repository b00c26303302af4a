"""IMFA's scale-adaptive sampling: each keypoint reads a weighted blend of all pyramid levels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from imfa.ops import backend
from imfa.ops.arguments import Layer, check, check_layer, check_maps
from imfa.ops.linear import linear, pack_projections, project_map
from imfa.ops.schemas import real_dtype


def sample_keypoints(
    features: Sequence[Tensor],
    points: Tensor,
    scale_logits: Tensor,
    *,
    valid_ratios: Tensor | None = None,
    projections: Sequence[Layer] = (),
) -> Tensor:
    """Reads every level bilinearly at each point, and sums the levels by softmax(scale_logits).

    Cell centres lie at (index + 0.5) / size. Beyond the map, and at non-finite points, the
    features are zero.

    Args:
        features: S maps [B, C, H_s, W_s]. Any strides work, and channels-last is fastest.
        points: [B, N, 2], (x, y) in 0..1.
        scale_logits: [B, N, S].
        valid_ratios: [B, S, 2], the unpadded (x, y) fraction of each map, by which the points
            are multiplied on that level. It gets no gradient.
        projections: 1x1 convolutions or linear layers to C channels for the first levels, which
            may then have any number of channels. The result is that of projecting the whole
            maps, but only the sampled vectors are projected.

    Returns:
        [B, N, C], in the features' dtype or autocast's.
    """
    source = KeypointSource(features, valid_ratios=valid_ratios, projections=projections)
    return source.sample(points, scale_logits)


def reference(
    maps: Sequence[Tensor], points: Tensor, scale_logits: Tensor, valid_ratios: Tensor | None
) -> Tensor:
    """The definition of `sample_keypoints`, on maps that are already projected."""
    reads = []
    for level, features in enumerate(maps):
        xy = points if valid_ratios is None else points * valid_ratios[:, None, level]
        grid = 2 * xy.nan_to_num(-2).clamp(-2, 3) - 1
        read = F.grid_sample(features.to(grid.dtype), grid[:, :, None], align_corners=False)
        reads.append(read[..., 0].transpose(1, 2))
    return (torch.stack(reads, dim=2) * scale_logits.softmax(-1)[..., None]).sum(2)


class KeypointSource:
    """`sample_keypoints` for several sets of points on the same features, as in IMFA's stages.

    The features are prepared once, and all calls share one gradient buffer for each level.
    Make one for each forward pass.
    """

    def __init__(
        self,
        features: Sequence[Tensor],
        *,
        valid_ratios: Tensor | None = None,
        projections: Sequence[Layer] = (),
    ) -> None:
        _check_source(features, valid_ratios, projections)
        first = features[0]
        self._dtype, self._real = backend.result_dtype(first), real_dtype(first)
        self._stacked = len(projections)
        self._fused = backend.has_kernels(first)
        self._ratios = None
        if valid_ratios is not None:
            self._ratios = valid_ratios.detach().to(self._real).contiguous()
        if self._fused:
            dtype = backend.kernel_dtype(first)
            self._maps = [level.to(dtype) for level in features]
            self._matrix = pack_projections(projections).to(dtype) if projections else None
        else:
            self._maps = [*map(project_map, features, projections), *features[self._stacked :]]

    def sample(self, points: Tensor, scale_logits: Tensor) -> Tensor:
        first = self._maps[0]
        check("points", points, (first.shape[0], "N", 2), first)
        check("scale_logits", scale_logits, (*points.shape[:2], len(self._maps)), first)
        where = points.to(self._real).contiguous(), scale_logits.to(self._real).contiguous()
        if not self._fused:
            return reference(self._maps, *where, self._ratios).to(self._dtype)

        if torch.is_grad_enabled():
            # torch.compile plans gradient buffers by itself, and forbids changing them in place.
            relay = not torch.compiler.is_compiling()
            stacked, summed, *relayed = _Sample.apply(
                *where, self._ratios, self._stacked, relay, *self._maps
            )
            self._maps = relayed or self._maps
        else:
            stacked, summed = backend.kernels.sample_keypoints(
                self._maps, *where, self._ratios, self._stacked
            )
        if self._matrix is None:
            return summed.to(self._dtype)
        out = linear(stacked, self._matrix)
        return (out + summed if summed.shape[2] else out).to(self._dtype)


class _Sample(torch.autograd.Function):
    """With `relay`, also returns the maps for the next call to read.

    Their gradients from all later calls then arrive in `backward`, which adds its own few cells
    in place. Otherwise autograd would fill and add a dense map for each call.
    """

    @staticmethod
    def forward(
        ctx: Any,
        points: Tensor,
        logits: Tensor,
        ratios: Tensor | None,
        stacked: int,
        relay: bool,
        *maps: Tensor,
    ) -> tuple[Tensor, ...]:
        rows = backend.kernels.sample_keypoints(list(maps), points, logits, ratios, stacked)
        ctx.save_for_backward(points, logits, ratios, *maps)
        ctx.stacked, ctx.shapes = stacked, [part.shape for part in rows]
        if not relay:
            return rows
        relayed = [level.detach() for level in maps]
        frozen = [
            alias for alias, level in zip(relayed, maps, strict=True) if not level.requires_grad
        ]
        ctx.mark_non_differentiable(*frozen)
        ctx.set_materialize_grads(False)
        return *rows, *relayed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        points, logits, ratios, *maps = ctx.saved_tensors
        stacked, summed = (
            maps[0].new_zeros(shape) if grad is None else grad.contiguous()
            for grad, shape in zip(grads, ctx.shapes, strict=False)
        )
        grad_points, grad_logits = backend.kernels.sample_keypoints_backward(
            stacked, summed, maps, points, logits, ratios, ctx.stacked
        )
        grad_maps = list(grads[2:]) or [None] * len(maps)
        column = 0
        for level, features in enumerate(maps):
            start, column = column, column + features.shape[1]
            if not ctx.needs_input_grad[5 + level]:
                continue
            rows = (stacked[..., start:column] if level < ctx.stacked else summed).flatten(0, 1)
            accumulate = grad_maps[level] is not None
            if not accumulate:
                grad_maps[level] = backend.empty_map(features, features.shape)
            backend.kernels.spread_keypoints(
                grad_maps[level], rows, points, logits, ratios, level, accumulate
            )
        return grad_points, grad_logits, None, None, None, *grad_maps


def _check_source(
    features: Sequence[Tensor], valid_ratios: Tensor | None, projections: Sequence[Layer]
) -> None:
    check_maps("features", features)
    first = features[0]
    if valid_ratios is not None:
        check("valid_ratios", valid_ratios, (first.shape[0], len(features), 2), first)
    if len(projections) > len(features):
        raise ValueError(f"{len(projections)} projections for only {len(features)} feature maps")
    widths = [level.shape[1] for level in features]
    for level, layer in enumerate(projections):
        check_layer(f"projections[{level}]", layer, ("C", widths[level]), first)
        widths[level] = layer.weight.shape[0]
    if any(width != widths[0] for width in widths):
        raise ValueError(
            f"features must all have the same channels, after any projections, got {widths}"
        )
