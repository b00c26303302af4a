"""Matrix products by the fastest route that PyTorch has on each device."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from imfa.ops.arguments import Layer
from imfa.ops.backend import fused_enabled, result_dtype
from imfa.ops.schemas import COVERAGE_COLUMNS

# PyTorch gives convolutions to oneDNN and matrix products to MKL, which leaves an AMD processor's
# AVX-512 unused. With narrower vectors, MKL is the faster.
CONVOLUTIONS_WIN = torch.backends.cpu.get_cpu_capability() == "AVX512"
# Below this many multiply-adds, a convolution's set-up outweighs its speed.
MIN_CONVOLUTION_WORK = 1 << 23
# PyTorch gives no smaller input to oneDNN, and its own dilated convolution is very slow.
MIN_CONVOLUTION_INPUT = 20480 if torch.backends.mkldnn.is_available() else math.inf
# Dilating a 1x1 kernel changes nothing, except that PyTorch chooses oneDNN on one thread too.
DILATION = 2


def reaches_onednn(pixels: Tensor) -> bool:
    """Whether a dilated 1x1 convolution of this input is the fast way."""
    return (
        pixels.is_cpu
        and fused_enabled()
        and result_dtype(pixels) == torch.float32
        and pixels.numel() > MIN_CONVOLUTION_INPUT
        and bool(torch.backends.mkldnn.enabled)
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, but as a 1x1 convolution where that is faster."""
    if not (CONVOLUTIONS_WIN and x.is_cpu and fused_enabled()):
        return F.linear(x, weight, bias)
    # oneDNN repacks the kernel on each call, so a far larger weight goes in as the pixels. The
    # gradient of that is slower than MKL's.
    swapped = weight.numel() > 32 * x.numel()
    rows = x.reshape(-1, x.shape[-1])
    pixels, kernel = (weight, rows) if swapped else (rows, weight)
    if (
        not reaches_onednn(pixels)
        or pixels.numel() * len(kernel) < MIN_CONVOLUTION_WORK
        or (swapped and weight.requires_grad and torch.is_grad_enabled())
    ):
        return F.linear(x, weight, bias)
    image = pixels.reshape(1, len(pixels), 1, -1).permute(0, 3, 1, 2)
    out = F.conv2d(image, kernel[:, :, None, None], None if swapped else bias, dilation=DILATION)
    out = out.permute(0, 2, 3, 1).flatten(0, 2)
    if swapped:
        out = (out.T if bias is None else out.T + bias).contiguous()
    return out.view(*x.shape[:-1], len(weight))


def pack_projections(layers: Sequence[Layer]) -> Tensor:
    """One matrix for rows that hold each layer's input and then the coverage columns.

    Interpolation is linear, so a 1x1 projection can follow it instead of preceding it, provided
    that its bias is scaled by the part of the read that fell inside the map.
    """
    weights = [layer.weight.flatten(1) for layer in layers]
    spare = weights[0].new_zeros(weights[0].shape[0], COVERAGE_COLUMNS - len(layers))
    return torch.cat([*weights, *(layer.bias[:, None] for layer in layers), spare], dim=1)


def project_map(features: Tensor, layer: Layer) -> Tensor:
    """The layer applied to every cell of a [B, C, H, W] map."""
    return F.conv2d(features, layer.weight.flatten(1)[:, :, None, None], layer.bias)
