"""Sine encodings of positions, and the grid that they describe."""

import math

import torch
from torch import Tensor, nn

from imfa.modeling.detr.values import Memory, Pyramid
from imfa.modeling.layers import MLP


def sine(coords: Tensor, channels: int, temperature: float = 10000) -> Tensor:
    """[..., n] in 0..1 to [..., n * channels], with sines and cosines interleaved."""
    exponents = torch.arange(0, channels, 2, device=coords.device, dtype=coords.dtype) / channels
    angles = coords[..., None] * (2 * math.pi / temperature**exponents)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-3)


def sine_yx(xy: Tensor, width: int, temperature: float = 10000) -> Tensor:
    """Points [..., 2] to [..., width], the y half first."""
    return sine(xy.flip(-1), width // 2, temperature)


def logit(p: Tensor, eps: float) -> Tensor:
    p = p.clamp(0, 1)
    return (p.clamp(min=eps) / (1 - p).clamp(min=eps)).log()


class Position(nn.Module):
    """Encodes points [..., 2]. A cell lies at (index + `offset`) / unpadded cells."""

    def __init__(self, offset: float) -> None:
        super().__init__()
        self.offset = offset

    def memory(self, pyramid: Pyramid) -> Memory:
        """The coarsest map as tokens. Padding repeats the position of the last unpadded cell."""
        top = pyramid.maps[-1]
        images, _, rows, columns = top.shape
        real = torch.promote_types(top.dtype, torch.float32)
        ys, xs = (torch.arange(size, device=top.device, dtype=real) for size in (rows, columns))
        cells = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1).view(1, -1, 2)
        if pyramid.valid is None:
            valid, padding = cells[:, -1:] + 1, None
        else:
            valid = pyramid.valid[:, -1:].to(real)
            padding = (cells >= valid).any(-1)
        pos = self((cells.minimum(valid - 1) + self.offset) / (valid + 1e-6))
        tokens = top.flatten(2).transpose(1, 2).to(real)
        return Memory(tokens, pos.expand(images, -1, -1), padding, (rows, columns))


class SinePosition(Position):
    def __init__(self, width: int, temperature: float, offset: float) -> None:
        super().__init__(offset)
        self.width, self.temperature = width, temperature

    def forward(self, xy: Tensor) -> Tensor:
        return sine_yx(xy, self.width, self.temperature)


class AxisPosition(Position):
    """Anchor DETR's: x and y are encoded apart, each at the full width, and lie side by side."""

    def __init__(self, width: int, offset: float) -> None:
        super().__init__(offset)
        self.width = width
        self.adapter = MLP(width, width, width)

    def forward(self, xy: Tensor) -> Tensor:
        return self.adapter(sine(xy[..., None], self.width)).flatten(-2)
