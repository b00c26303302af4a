"""What the operators take, and the errors for what they don't."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from imfa.ops.backend import autocast_dtype
from imfa.ops.schemas import MAX_LEVELS

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


class Layer(Protocol):
    """A linear layer, 1x1 convolution or LayerNorm, such as PyTorch's modules or an `Affine`."""

    @property
    def weight(self) -> Tensor: ...

    @property
    def bias(self) -> Tensor: ...


class Affine(NamedTuple):
    """A `Layer` made of plain tensors."""

    weight: Tensor
    bias: Tensor


def check(name: str, tensor: Tensor, shape: Sequence[int | str], beside: Tensor) -> None:
    """Requires a floating-point tensor on `beside`'s device. A string in `shape` is any size."""
    if not isinstance(tensor, Tensor) or tensor.dtype not in FLOATS:
        came = getattr(tensor, "dtype", type(tensor).__name__)
        raise TypeError(f"{name} must be a floating-point tensor, got {came}")
    sizes = tensor.shape
    fits = len(sizes) == len(shape)
    for size, expected in zip(sizes, shape, strict=False):
        fits = fits and (isinstance(expected, str) or size == expected)
    if not fits:
        raise ValueError(f"{name} must be [{', '.join(map(str, shape))}], got {list(sizes)}")
    if tensor.device != beside.device:
        raise ValueError(f"{name} is on {tensor.device}, but the features are on {beside.device}")


def check_like(name: str, tensor: Tensor, shape: Sequence[int | str], beside: Tensor) -> None:
    """As `check`, and outside autocast the dtype must be `beside`'s too."""
    check(name, tensor, shape, beside)
    if tensor.dtype != beside.dtype and autocast_dtype(beside) is None:
        raise TypeError(
            f"{name} is {tensor.dtype}, but the features are {beside.dtype};"
            " convert one of them, or use torch.autocast"
        )


def check_layer(name: str, layer: Layer, shape: Sequence[int | str], beside: Tensor) -> None:
    """Requires a weight of this shape, or a 1x1 convolution's, and a bias to match."""
    if not (hasattr(layer, "weight") and hasattr(layer, "bias")):
        raise TypeError(f"{name} must be a module or an imfa.ops.Affine, got {type(layer)}")
    weight = layer.weight
    convolution = len(shape) == 2 and isinstance(weight, Tensor) and weight.ndim == 4
    check_like(f"{name}.weight", weight, (*shape, 1, 1) if convolution else shape, beside)
    check_like(f"{name}.bias", layer.bias, weight.shape[:1], beside)


def check_maps(name: str, maps: Sequence[Tensor], beside: Tensor | None = None) -> None:
    """Requires feature maps of one batch size, dtype and device, which are `beside`'s if given."""
    if isinstance(maps, Tensor) or not 1 <= len(maps) <= MAX_LEVELS:
        came = "a tensor" if isinstance(maps, Tensor) else f"{len(maps)}"
        raise ValueError(f"{name} must be a list of 1 to {MAX_LEVELS} feature maps, got {came}")
    if beside is None:
        beside = maps[0]
        check(f"{name}[0]", beside, "BCHW", beside)
    for index, level in enumerate(maps):
        check_like(f"{name}[{index}]", level, (beside.shape[0], "C", "H", "W"), beside)
        if 0 in level.shape[1:]:
            raise ValueError(f"{name}[{index}] has no cells or no channels: {list(level.shape)}")
