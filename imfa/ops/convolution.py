"""3x3 convolutions in a quarter of the multiplications, on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from imfa.ops import backend

CHANNEL_STEP, TILE = 32, 4  # as in csrc/convolution/cpu.cpp
MIN_TILES_A_THREAD = 24  # each thread passes over all the weights


def suits_winograd(conv: nn.Conv2d, x: Tensor) -> bool:
    """The weights are transformed on each call, which a small map does not repay."""
    shape = (
        conv.kernel_size,
        conv.stride,
        conv.padding,
        conv.dilation,
        conv.groups,
        conv.padding_mode,
    )
    return (
        x.is_cpu
        and shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")
        and backend.has_kernels(x)
        and not torch.compiler.is_compiling()
        and backend.result_dtype(x) == torch.float32
        and conv.in_channels % CHANNEL_STEP == conv.out_channels % CHANNEL_STEP == 0
        and x[:, 0].numel() / TILE**2
        >= max(conv.in_channels / 2, MIN_TILES_A_THREAD * torch.get_num_threads())
    )


def winograd(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool = False) -> Tensor:
    """`F.conv2d` with a padding of 1, and perhaps a ReLU. The result is channels-last."""
    return _Winograd.apply(x, weight, weight.new_zeros(len(weight)) if bias is None else bias, relu)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
    parts = x.permute(0, 2, 3, 1), weight.permute(2, 3, 1, 0), bias
    out = backend.kernels.convolve_3x3(*(part.contiguous() for part in parts), relu)
    return out.permute(0, 3, 1, 2).detach()  # autograd forbids changing a view in place


class _Winograd(torch.autograd.Function):
    """The input's gradient is a 3x3 convolution too. The weight's is left to PyTorch."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        out = _convolve(x, weight, bias, relu)
        ctx.save_for_backward(x, weight, out if relu else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, out = ctx.saved_tensors
        grad, grad_x = grad if out is None else grad * (out > 0), None
        if ctx.needs_input_grad[0]:
            mirrored = weight.flip(2, 3).transpose(0, 1)
            grad_x = _convolve(grad, mirrored, weight.new_zeros(len(mirrored)), False)
        ones, wanted = [1, 1], [False, *ctx.needs_input_grad[1:3]]
        _, grad_weight, grad_bias = torch.ops.aten.convolution_backward(
            grad, x, weight, [len(weight)], ones, ones, ones, False, [0, 0], 1, wanted
        )
        return grad_x, grad_weight, grad_bias, None
