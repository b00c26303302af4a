"""Post-norm transformer layers, and stacks of them."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from imfa.modeling.detr.values import Memory
from imfa.modeling.layers import Linear
from imfa.ops import fused_enabled


class AddNorm(nn.LayerNorm):
    """LayerNorm(x + dropout(update))."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = dropout

    def add(self, x: Tensor, update: Tensor) -> Tensor:
        return self(x + F.dropout(update, self.dropout, self.training))


class PReLU(nn.PReLU):
    """PyTorch's own is not vectorised on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and fused_enabled():
            return torch.lerp(x.relu(), x, self.weight.to(x.dtype))
        return super().forward(x)


class FeedForward(nn.Module):
    """With its residual connection and norm."""

    def __init__(self, width: int, hidden: int, dropout: float, activation: nn.Module) -> None:
        super().__init__()
        self.width, self.dropout = width, dropout
        self.linear1, self.linear2 = Linear(width, hidden), Linear(hidden, width)
        self.activation = activation
        self.norm = AddNorm(width, dropout)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.dropout(self.activation(self.linear1(x)), self.dropout, self.training)
        return self.norm.add(x, self.linear2(hidden))


class EncoderLayer(nn.Module):
    def __init__(self, attention: nn.Module, ffn: FeedForward) -> None:
        super().__init__()
        self.attention, self.norm, self.ffn = attention, AddNorm(ffn.width, ffn.dropout), ffn

    def forward(self, memory: Memory) -> Tensor:
        x = memory.tokens
        return self.ffn(self.norm.add(x, self.attention(x, memory.pos, memory)))


class DecoderLayer(nn.Module):
    def __init__(self, attention: nn.Module, cross_attention: nn.Module, ffn: FeedForward) -> None:
        super().__init__()
        self.attention, self.norm = attention, AddNorm(ffn.width, ffn.dropout)
        self.cross_attention, self.cross_norm = cross_attention, AddNorm(ffn.width, ffn.dropout)
        self.ffn = ffn

    def forward(
        self, x: Tensor, pos: Tensor, cross_pos: Tensor, memory: Memory, *extra: Any
    ) -> Tensor:
        """The queries are at `pos` for each other, and at `cross_pos` for the memory."""
        x = self.norm.add(x, self.attention(x, pos, Memory(x, pos)))
        x = self.cross_norm.add(x, self.cross_attention(x, cross_pos, memory, *extra))
        return self.ffn(x)


def repeat(layer: nn.Module, depth: int) -> nn.ModuleList:
    return nn.ModuleList(copy.deepcopy(layer) for _ in range(depth))


def start_xavier(*modules: nn.Module) -> None:
    """DETR draws every matrix of its transformer afresh."""
    for parameter in nn.ModuleList(modules).parameters():
        if parameter.ndim > 1:
            nn.init.xavier_uniform_(parameter)
