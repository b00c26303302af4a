"""Small layers that both families of models use."""

import itertools

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d as Detectron2Conv2d
from torch import Tensor, nn

from imfa.ops import fused_enabled
from imfa.ops.convolution import suits_winograd, winograd
from imfa.ops.linear import linear


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class ExactLinear(nn.Linear):
    """Ignores autocast. For scores and coordinates, which need more than 8 or 11 bits."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            return linear(x.to(self.weight.dtype), self.weight, self.bias)


class Doubler(nn.ConvTranspose2d):
    """A 2x2 transposed convolution of stride 2, as one matrix product."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 2, 2)

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not fused_enabled():
            return super().forward(x)
        assert self.bias is not None
        return self.spread(x, self.weight.permute(2, 3, 1, 0), self.bias)

    @staticmethod
    def spread(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """A map [B, C, H, W] and a weight [2, 2, D, C] to a channels-last [B, D, 2H, 2W]."""
        quads = linear(x.permute(0, 2, 3, 1), weight.flatten(0, 2), bias.repeat(4))
        quads = quads.unflatten(3, (2, 2, len(bias))).transpose(2, 3)
        return quads.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


class Conv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if suits_winograd(self, x):
            return winograd(x, self.weight, self.bias)
        if self.kernel_size == (1, 1) and self.in_channels < 8 and self.padding == (0, 0):
            # With AVX2, oneDNN's gradient of such a convolution overruns a buffer if it is strided.
            cells = x[..., :: self.stride[0], :: self.stride[1]]
            return F.conv2d(cells, self.weight, self.bias, groups=self.groups)
        return super().forward(x)


class ActivatedConv2d(Detectron2Conv2d):
    """Detectron2's, which may own a norm and an activation."""

    def forward(self, x: Tensor) -> Tensor:
        if self.norm is None and type(self.activation) is nn.ReLU and suits_winograd(self, x):
            return winograd(x, self.weight, self.bias, relu=True)
        return super().forward(x)


def adopt_layers(module: nn.Module) -> None:
    """Gives other libraries' layers the fast paths of ours. Their parameters stay as they are."""
    ours = {nn.Linear: Linear, nn.Conv2d: Conv2d, Detectron2Conv2d: ActivatedConv2d}
    for layer in module.modules():
        layer.__class__ = ours.get(type(layer), type(layer))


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
