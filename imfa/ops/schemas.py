"""The kernels' signatures and the shapes they return, for the dispatcher and torch.compile.

csrc/*/bindings.h implements them. They are building blocks with no gradients of their own: the
public operators pair each forward kernel with its backward ones.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# As in csrc/common/maps.h and csrc/*/jobs.h.
MAX_LEVELS = 8
COVERAGE_COLUMNS = 8
MAX_BOX_CELLS = 2048
LEVEL_CELLS = 14
HEAD_WIDTH = 32
MAX_TOKENS = 64
MAX_ROW_WIDTH = 6144  # two such rows of float32 fill a CUDA block's shared memory

NAMES: list[str] = []

_KEYPOINTS = "Tensor points, Tensor logits, Tensor? ratios"
_BOXES = "Tensor rois, int[] strides, int side"


def _kernel(signature: str) -> Callable[[Callable[..., Any]], None]:
    def register(fake: Callable[..., Any]) -> None:
        NAMES.append(fake.__name__)
        torch.library.define(f"imfa::{fake.__name__}", signature)
        torch.library.register_fake(f"imfa::{fake.__name__}", fake)

    return register


def _like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


def real_dtype(features: Tensor) -> torch.dtype:
    """The dtype of coordinates and sums beside these features."""
    return torch.float64 if features.dtype == torch.float64 else torch.float32


@_kernel(f"(Tensor[] maps, {_KEYPOINTS}, int stacked) -> (Tensor, Tensor)")
def sample_keypoints(
    maps: list[Tensor], points: Tensor, logits: Tensor, ratios: Tensor | None, stacked: int
) -> tuple[Tensor, Tensor]:
    wide = sum(level.shape[1] for level in maps[:stacked]) + COVERAGE_COLUMNS if stacked else 0
    summed = maps[-1].shape[1] if stacked < len(maps) else 0
    return maps[0].new_empty(*points.shape[:2], wide), maps[0].new_empty(*points.shape[:2], summed)


@_kernel(
    f"(Tensor grad_stacked, Tensor grad_summed, Tensor[] maps, {_KEYPOINTS}, int stacked)"
    " -> (Tensor, Tensor)"
)
def sample_keypoints_backward(
    grad_stacked: Tensor,
    grad_summed: Tensor,
    maps: list[Tensor],
    points: Tensor,
    logits: Tensor,
    *_: Any,
) -> tuple[Tensor, Tensor]:
    return _like(points), _like(logits)


@_kernel(f"(Tensor(a!) grad_map, Tensor grad, {_KEYPOINTS}, int level, bool accumulate) -> ()")
def spread_keypoints(*_: Any) -> None:
    return None


@_kernel(f"(Tensor[] maps, {_BOXES}) -> Tensor")
def pool_rois(maps: list[Tensor], rois: Tensor, strides: list[int], side: int) -> Tensor:
    return maps[0].new_empty(rois.shape[0], side * side, maps[0].shape[1] + COVERAGE_COLUMNS)


@_kernel(
    f"(Tensor[] maps, {_BOXES}, Tensor? addend, Tensor weight, Tensor bias, float eps,"
    " bool keep_sum) -> (Tensor, Tensor)"
)
def pool_norm_rois(
    maps: list[Tensor], rois: Tensor, strides: list[int], side: int, *rest: Any
) -> tuple[Tensor, Tensor]:
    count, row, keep_sum = rois.shape[0], (side * side, maps[0].shape[1]), rest[-1]
    return maps[0].new_empty(count, *row), maps[0].new_empty(count if keep_sum else 0, *row)


@_kernel(f"(Tensor(a!) grad_map, Tensor grad, {_BOXES}, Tensor spans, int level) -> ()")
def spread_rois(*_: Any) -> None:
    return None


@_kernel(
    "(Tensor stream, Tensor update, Tensor weight, Tensor bias, float eps) -> (Tensor, Tensor)"
)
def add_norm(stream: Tensor, update: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return stream.new_empty(update.shape), _like(update)


@_kernel(
    "(Tensor? grad_sum, Tensor grad_normed, Tensor sum, Tensor weight, float eps)"
    " -> (Tensor, Tensor, Tensor)"
)
def add_norm_backward(
    grad_sum: Tensor | None, grad_normed: Tensor, total: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    grad_update = grad_normed.new_empty(0 if grad_normed.dtype == total.dtype else total.shape)
    return _like(total), grad_update, total.new_empty(2, total.shape[-1], dtype=real_dtype(total))


@_kernel("(Tensor x, Tensor bias) -> Tensor")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return _like(x)


@_kernel("(Tensor grad, Tensor x, Tensor bias) -> (Tensor, Tensor)")
def bias_gelu_backward(grad: Tensor, x: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    return _like(x), bias.new_empty(bias.shape, dtype=real_dtype(x))


@_kernel("(Tensor q, Tensor k, Tensor v, Tensor? padding, float scale) -> Tensor")
def long_attention(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return q.new_empty(q.shape[0], q.shape[2], q.shape[1] * v.shape[3])


@_kernel("(Tensor x, Tensor weight, Tensor bias, bool relu) -> Tensor")
def convolve_3x3(x: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return x.new_empty(*x.shape[:3], weight.shape[3])


@_kernel("(Tensor qkv) -> Tensor")
def short_attention(qkv: Tensor) -> Tensor:
    return qkv.new_empty(*qkv.shape[:2], qkv.shape[2] // 3)


@_kernel("(Tensor grad, Tensor qkv) -> Tensor")
def short_attention_backward(grad: Tensor, qkv: Tensor) -> Tensor:
    return _like(qkv)
