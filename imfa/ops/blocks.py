"""The steps of a transformer block between its matrix products.

Each runs a kernel where there is one for its input, and PyTorch's own operators elsewhere.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from imfa.ops import backend
from imfa.ops.arguments import Layer
from imfa.ops.attention import attention
from imfa.ops.linear import linear
from imfa.ops.schemas import HEAD_WIDTH, MAX_ROW_WIDTH, MAX_TOKENS

HALVES = (torch.float16, torch.bfloat16)


def _fusable(x: Tensor) -> bool:
    return backend.has_kernels(x) and x.dtype in backend.KERNEL_DTYPES[x.device.type]


def add_norm(stream: Tensor, update: Tensor, norm: Layer, eps: float) -> tuple[Tensor, Tensor]:
    """The residual sum and its LayerNorm. `stream` may lack `update`'s leading dimensions."""
    if _fusable(update) and update.shape[-1] <= MAX_ROW_WIDTH:
        dtype = torch.promote_types(stream.dtype, update.dtype)
        stream, weight, bias = (x.to(dtype).contiguous() for x in (stream, norm.weight, norm.bias))
        return _AddNorm.apply(stream, update.contiguous(), weight, bias, eps)
    total = stream + update
    return total, F.layer_norm(total, total.shape[-1:], norm.weight, norm.bias, eps)


def linear_gelu(x: Tensor, layer: Layer) -> Tensor:
    """GELU(layer(x))."""
    if not _fusable(x):
        return F.gelu(linear(x, layer.weight, layer.bias))
    dtype = backend.result_dtype(x)
    if x.is_cuda and dtype in HALVES and not torch.is_grad_enabled():
        # cuBLAS applies GELU to its float32 sums for free. Its tanh form is within 5e-4 of the
        # exact one, which is about what rounding those sums to 16 bits first would cost.
        rows, weight, bias = (t.to(dtype) for t in (x.flatten(0, -2), layer.weight, layer.bias))
        return torch._addmm_activation(bias, rows, weight.T, use_gelu=True).unflatten(
            0, x.shape[:-1]
        )
    hidden = linear(x, layer.weight)
    if not _fusable(hidden):
        return F.gelu(hidden + layer.bias.to(dtype))
    return _BiasGelu.apply(hidden.contiguous(), layer.bias.to(dtype).contiguous())


def self_attention(qkv: Tensor, heads: int) -> Tensor:
    """[B, T, 3 * D], all of q and then k and v, to [B, T, D]."""
    short = qkv.shape[1] <= MAX_TOKENS and qkv.shape[2] == 3 * heads * HEAD_WIDTH
    if short and _fusable(qkv) and _has_short_attention(qkv):
        return _ShortAttention.apply(qkv.contiguous())
    q, k, v = qkv.chunk(3, dim=2)
    return attention(q, k, v, heads)


def _has_short_attention(qkv: Tensor) -> bool:
    """The CUDA kernel runs on the tensor cores of Ampere and later."""
    return not qkv.is_cuda or (
        qkv.dtype in HALVES and torch.cuda.get_device_capability(qkv.device)[0] >= 8
    )


class _AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, stream: Tensor, update: Tensor, weight: Tensor, bias: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        total, normed = backend.kernels.add_norm(stream, update, weight, bias, eps)
        ctx.save_for_backward(total, weight)
        ctx.eps, ctx.stream_shape = eps, stream.shape
        return total, normed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_total: Tensor, grad_normed: Tensor) -> tuple[Tensor | None, ...]:
        total, weight = ctx.saved_tensors
        grad, grad_update, grad_norm = backend.kernels.add_norm_backward(
            grad_total.contiguous(), grad_normed.contiguous(), total, weight, ctx.eps
        )
        grad_stream = grad.sum_to_size(ctx.stream_shape) if ctx.needs_input_grad[0] else None
        if grad_update.dtype == grad.dtype:
            grad_update = grad
        return grad_stream, grad_update, *grad_norm.to(weight.dtype), None


class _BiasGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, bias)
        return backend.kernels.bias_gelu(x, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        grad_x, grad_bias = backend.kernels.bias_gelu_backward(
            grad.contiguous(), *ctx.saved_tensors
        )
        return grad_x, grad_bias.to(grad_x.dtype)


class _ShortAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor) -> Tensor:
        ctx.save_for_backward(qkv)
        return backend.kernels.short_attention(qkv)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return backend.kernels.short_attention_backward(grad.contiguous(), *ctx.saved_tensors)
