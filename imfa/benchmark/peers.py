"""What the fused operators are measured against.

`authors_*` is the formulation of the papers' released code, without the references' guards.
`plain_*` is the fastest that we could write in plain PyTorch: it reads first and projects after,
and gathers rows of channels-last maps with `embedding_bag`.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align

from imfa.ops import Affine, Modulation
from imfa.ops.linear import linear, project_map
from imfa.ops.rois import box_levels

Stages = Sequence[tuple[Tensor, Tensor]]  # points and scale logits
SIDE = 7


def authors_sampling(
    maps: Sequence[Tensor], projections: Sequence[Affine], stages: Stages
) -> list[Tensor]:
    maps = [*map(project_map, maps, projections), *maps[len(projections) :]]
    outs = []
    for points, logits in stages:
        grid = (2 * points[:, :, None] - 1).to(maps[0].dtype)
        reads = torch.cat([F.grid_sample(level, grid, align_corners=False) for level in maps], 3)
        outs.append((reads * logits.softmax(-1).to(reads.dtype)[:, None]).sum(3).transpose(1, 2))
    return outs


def _gather(features: Tensor, cells: Tensor, weights: Tensor, starts: Tensor | None) -> Tensor:
    """Weighted sums of cells. CUDA has no bfloat16 gradient for the weights of `embedding_bag`."""
    rows, weights = features.permute(0, 2, 3, 1).flatten(0, 2), weights.to(features.dtype)
    if rows.is_cuda and starts is None:
        return (F.embedding(cells, rows) * weights[..., None]).sum(1)
    return F.embedding_bag(cells, rows, starts, mode="sum", per_sample_weights=weights)


def plain_sampling(
    maps: Sequence[Tensor], projections: Sequence[Affine], stages: Stages, sizes: Tensor
) -> list[Tensor]:
    """`sizes` [S, 2] holds each map's width and height."""
    steps, size = torch.arange(2, device=sizes.device), sizes[:, None, None, :, None]
    image = torch.arange(len(maps[0]), device=sizes.device)[:, None, None]
    outs = []
    for points, logits in stages:
        position = points[..., None] * size - 0.5  # [S, B, N, axis, 1]
        cell = position.detach().floor() + steps
        share = (1 - steps) + (2 * steps - 1) * (position - cell[..., :1])
        x_share, y_share = (share * ((cell >= 0) & (cell < size))).unbind(3)
        x, y = cell.long().clamp(min=0).minimum(size - 1).unbind(3)
        rows = (image * size[..., 1, :] + y) * size[..., 0, :]
        cells = (rows[..., None] + x[..., None, :]).flatten(3).flatten(1, 2)
        y_share = y_share * logits.softmax(-1).permute(2, 0, 1)[..., None]
        weights = (y_share[..., None] * x_share[..., None, :]).flatten(3).flatten(1, 2)
        reads = [_gather(*level, None) for level in zip(maps, cells, weights, strict=True)]
        for level, (weight, bias) in enumerate(projections):
            coverage = weights[level].sum(1, keepdim=True).to(bias.dtype)
            reads[level] = linear(reads[level], weight).addcmul(coverage, bias)
        outs.append(sum(reads[1:], reads[0]).unflatten(0, points.shape[:2]))
    return outs


def authors_roi_tokens(
    features: Tensor, rois: Tensor, norm: Affine, mfm: Modulation | None
) -> Tensor:
    def align(level: Tensor, boxes: Tensor, stride: int) -> Tensor:
        # torchvision's kernel has no bfloat16, and in float16 it would round the boxes.
        return roi_align(level.float(), boxes, SIDE, 1 / stride, aligned=True).to(level.dtype)

    pooled = align(features, rois, 16)
    if mfm is not None:
        multi, levels = torch.zeros_like(pooled), box_levels(rois, mfm.strides)
        for index, (level, stride) in enumerate(zip(mfm.pyramid, mfm.strides, strict=True)):
            chosen = (levels == index).nonzero()[:, 0]
            multi[chosen] = align(project_map(level, mfm.projection), rois[chosen], stride)
        pooled = pooled + mfm.factor[:, None, None] * multi
    return F.layer_norm(pooled.flatten(2).transpose(1, 2), pooled.shape[1:2], *norm, 1e-6)


def _axis_weights(low: Tensor, high: Tensor, size: int) -> Tensor:
    """[R * SIDE, size]: RoIAlign's weight of each cell in each bin, along one axis."""
    length = ((high - low) / SIDE)[:, None, None]
    count = length.ceil()
    samples = torch.arange(int(count.max()), device=low.device)
    bins = torch.arange(SIDE, device=low.device)[:, None]
    at = low[:, None, None] + length * (bins + (samples + 0.5) / count)
    weight = ((samples < count) & (at >= -1) & (at <= size)) / count
    at = at.clamp(0, size - 1)
    cell, fraction = at.long(), at.frac()
    table = at.new_zeros(len(low), SIDE, size + 1)
    table.scatter_add_(2, cell, weight * (1 - fraction)).scatter_add_(
        2, cell + 1, weight * fraction
    )
    return table.flatten(0, 1)[:, :size]


def _plain_align(features: Tensor, rois: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """The bins [R * 49, C], and the sum of each one's weights."""
    height, width = features.shape[2:]
    x1, y1, x2, y2 = (rois[:, 1:] / stride - 0.5).T
    wy, wx = _axis_weights(y1, y2, height), _axis_weights(x1, x2, width)
    token = torch.arange(len(rois) * SIDE * SIDE, device=rois.device)
    roi, row = token // (SIDE * SIDE), token // SIDE
    column = roi * SIDE + token % SIDE
    top, left = (wy > 0).byte().argmax(1)[row], (wx > 0).byte().argmax(1)[column]
    rows, columns = (wy > 0).sum(1)[row], (wx > 0).sum(1)[column]
    counts = rows * columns
    starts, owner = counts.cumsum(0) - counts, torch.repeat_interleave(counts)
    step, across = torch.arange(len(owner), device=rois.device) - starts[owner], columns[owner]
    y, x = top[owner] + step // across, left[owner] + step % across
    cells = (rois[:, 0].long()[roi[owner]] * height + y) * width + x
    pooled = _gather(features, cells, wy[row[owner], y] * wx[column[owner], x], starts)
    return pooled, (wy.sum(1)[row] * wx.sum(1)[column]).to(pooled.dtype)


def plain_roi_tokens(
    features: Tensor, rois: Tensor, norm: Affine, mfm: Modulation | None
) -> Tensor:
    tokens = _plain_align(features, rois, 16)[0].view(len(rois), SIDE * SIDE, -1)
    if mfm is None:
        return F.layer_norm(tokens, tokens.shape[2:], *norm, 1e-6)
    levels, channels = box_levels(rois, mfm.strides), mfm.pyramid[0].shape[1]
    multi = features.new_empty(len(rois), SIDE * SIDE, channels)
    coverage = features.new_empty(len(rois), SIDE * SIDE, 1)
    for index, (level, stride) in enumerate(zip(mfm.pyramid, mfm.strides, strict=True)):
        if len(chosen := (levels == index).nonzero()[:, 0]):
            pooled, covered = _plain_align(level, rois[chosen], stride)
            multi[chosen] = pooled.view(len(chosen), -1, channels)
            coverage[chosen] = covered.view(len(chosen), -1, 1)
    tokens += linear(multi, mfm.projection.weight * mfm.factor[:, None])
    tokens.addcmul_(coverage, mfm.projection.bias * mfm.factor)
    return F.layer_norm(tokens, tokens.shape[2:], *norm, 1e-6)
