"""Small layers that both families of models use."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from imfa.ops.linear import linear


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class ExactLinear(nn.Linear):
    """Ignores autocast. For scores and coordinates, which need more than 8 or 11 bits."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            return linear(x.to(self.weight.dtype), self.weight, self.bias)


class MLP(nn.Module):
    """Linear layers of these widths, with ReLU between them."""

    def __init__(self, *widths: int, last: type[nn.Linear] = Linear) -> None:
        super().__init__()
        *hidden, output = itertools.pairwise(widths)
        self.layers = nn.ModuleList([*(Linear(*sizes) for sizes in hidden), last(*output)])

    @property
    def last(self) -> nn.Linear:
        layer = self.layers[-1]
        assert isinstance(layer, nn.Linear)
        return layer

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(F.relu(x) if index else x)
        return x


def start_constant(layer: nn.Linear, bias: Tensor | float = 0.0) -> None:
    """Makes a layer output `bias` at first, whatever its input."""
    with torch.no_grad():
        layer.weight.zero_()
        layer.bias[:] = bias
