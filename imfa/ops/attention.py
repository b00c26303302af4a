"""Multi-head attention over any number of tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor

from imfa.ops import backend

MAX_HEAD_WIDTH = 128  # as in csrc/attention/cpu.cpp


def _heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(2, (heads, x.shape[2] // heads)).transpose(1, 2)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    padding: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """From q [B, Q, D], k [B, T, D] and v [B, T, E] to [B, Q, E]. `padding` [B, T] hides keys.

    Inference on a CPU has a kernel of ours, as PyTorch's is bound to MKL's matrix products.
    """
    if (
        q.is_cpu
        and not (dropout or torch.is_grad_enabled())
        and backend.has_kernels(q)
        and backend.result_dtype(q) in (torch.float32, torch.float64)
        and max(q.shape[2], v.shape[2]) <= heads * MAX_HEAD_WIDTH
    ):
        split = (_heads(x, heads).contiguous() for x in (q, k, v))
        mask = None if padding is None else padding.contiguous()
        return backend.kernels.long_attention(*split, mask, scale or (q.shape[2] // heads) ** -0.5)
    return reference(q, k, v, heads, padding, scale, dropout)


def reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    padding: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    q, k, v = (_heads(x, heads) for x in (q, k, v))
    channels = v.shape[3]
    if v.is_cpu and q.shape[3] > channels:  # the CPU's fused kernel needs equal widths
        v = F.pad(v, (0, q.shape[3] - channels))
    mask = None if padding is None else ~padding[:, None, None]
    mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout, scale=scale)
    return mixed[..., :channels].transpose(1, 2).flatten(2)
