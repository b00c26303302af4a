"""The encoder, and the feature pyramid that makes proposals and masks from it."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.modeling import Backbone
from torch import Tensor, nn

from imfa.modeling.imted.vit import PATCH, ViT
from imfa.modeling.layers import Conv2d, Doubler
from imfa.ops import fused_enabled
from imfa.ops.linear import linear

STRIDES = {"encoder": PATCH, "p2": 4, "p3": 8, "p4": 16, "p5": 32, "p6": 64}


class NormedConv(Conv2d):
    """Followed by a LayerNorm over the channels, with eps 1e-5."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2, bias=False)
        self.norm = nn.LayerNorm(outputs)
        nn.init.xavier_uniform_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(super().forward(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Lateral(NormedConv):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    def forward(self, x: Tensor, doubler: Doubler | None = None) -> Tensor:
        """A `doubler` comes first. Both are linear, so one matrix does both, and the large map in
        between never exists."""
        weight, cells = self.weight.flatten(1), x.permute(0, 2, 3, 1)
        if doubler is None:
            return self.norm(linear(cells, weight)).permute(0, 3, 1, 2)
        if not fused_enabled():
            return self.forward(doubler(x))
        assert doubler.bias is not None
        folded = torch.einsum("om,imyx->yxoi", weight, doubler.weight)
        large = Doubler.spread(x, folded, weight @ doubler.bias)
        return self.norm(large.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class SimplePyramid(nn.Module):
    """As released: the levels do not see each other."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.laterals = nn.ModuleList(Lateral(inputs, channels) for _ in range(4))
        self.outputs = nn.ModuleList(NormedConv(channels, channels, 3) for _ in range(4))

    def mix(self, maps: list[Tensor]) -> list[Tensor]:
        return maps

    def forward(
        self, maps: Sequence[Tensor], doublers: Sequence[nn.Module | None] = (None,) * 4
    ) -> list[Tensor]:
        """From maps that their `doublers` bring to strides 4 to 32, to strides 4 to 64."""
        inputs = zip(self.laterals, maps, doublers, strict=True)
        mixed = self.mix([lateral(level, doubler) for lateral, level, doubler in inputs])
        levels = [conv(level) for conv, level in zip(self.outputs, mixed, strict=True)]
        return [*levels, levels[-1][:, :, ::2, ::2]]


class TopDownPyramid(SimplePyramid):
    """As in the paper's section 3.3: an FPN, in which each level adds the coarser one."""

    def mix(self, maps: list[Tensor]) -> list[Tensor]:
        mixed = maps[-1:]
        for level in maps[-2::-1]:
            mixed.insert(0, level + F.interpolate(mixed[0], scale_factor=2))
        return mixed


class ViTPyramid(Backbone):
    """Returns the last block's map as "encoder", and "p2" to "p6".

    Args:
        taps: the encoder block, counted from 0, that feeds each of P2 to P5.
    """

    def __init__(self, encoder: ViT, taps: Sequence[int], pyramid: SimplePyramid) -> None:
        super().__init__()
        depth, width = len(encoder.blocks), encoder.width
        if len(taps) != 4 or not all(-depth <= tap < depth for tap in taps):
            raise ValueError(f"taps must name 4 of the encoder's {depth} blocks, got {taps}")
        self.taps, self.last = [tap % depth for tap in taps], depth - 1
        self.encoder = encoder
        self.resamplers = nn.ModuleList(
            [
                nn.Sequential(Doubler(width), nn.BatchNorm2d(width), nn.GELU(), Doubler(width)),
                Doubler(width),
                nn.Identity(),
                nn.MaxPool2d(2),
            ]
        )
        self.pyramid = pyramid
        self._out_features, self._out_feature_strides = list(STRIDES), STRIDES
        self._out_feature_channels = dict.fromkeys(STRIDES, pyramid.channels) | {"encoder": width}
        # Not the 1x1 laterals, whose gradients would then not have the strides that DDP expects.
        nn.ModuleList([encoder, self.resamplers, pyramid.outputs]).to(
            memory_format=torch.channels_last
        )  # type: ignore[call-overload]

    @property
    def size_divisibility(self) -> int:
        return STRIDES["p5"]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.encoder(images, {*self.taps, self.last})
        c2, c3, c4, c5 = (maps[tap] for tap in self.taps)
        resamplers: Any = self.resamplers
        first, norm, gelu, second = resamplers[0]
        levels = self.pyramid(
            [gelu(norm(first(c2))), c3, c4, resamplers[3](c5)], [second, resamplers[1], None, None]
        )
        return dict(zip(STRIDES, [maps[self.last], *levels], strict=True))
