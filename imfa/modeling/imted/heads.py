"""The parts that turn Detectron2's StandardROIHeads into imTED's."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling.roi_heads import FastRCNNOutputLayers, MaskRCNNConvUpsampleHead
from detectron2.structures import Boxes
from torch import Tensor, nn
from torchvision.ops._utils import convert_boxes_to_roi_format

from imfa.modeling.imted.position import resample, sine_table
from imfa.modeling.imted.vit import EPS, Block
from imfa.modeling.layers import Doubler, ExactLinear
from imfa.ops import Modulation, decode_roi_tokens, roi_tokens

SIDE = 7


class Modulator(nn.Module):
    """The multi-scale feature modulator: F = F_single + factor * F_pyramid.

    The factor starts at zero, so training begins on the pretrained path alone.
    """

    def __init__(self, channels: int, width: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.strides = list(strides)
        self.projection = nn.Conv2d(channels, width, 1)
        self.factor = nn.Parameter(torch.zeros(width))


class TokenPooler(nn.Module):
    """Pools from the first maps, which have these `strides`, and modulates by any that follow.

    Its norm is MAE's final encoder norm.
    """

    def __init__(self, width: int, strides: Sequence[int], modulator: Modulator | None) -> None:
        super().__init__()
        self.strides, self.modulator = list(strides), modulator
        self.norm = nn.LayerNorm(width, EPS)

    def forward(self, maps: list[Tensor], boxes: list[Boxes]) -> Tensor:
        return self.pool(maps, convert_boxes_to_roi_format([image.tensor for image in boxes]))

    def pool(self, maps: list[Tensor], rois: Tensor) -> Tensor:
        count, modulation = len(self.strides), None
        if self.modulator is not None:
            mfm: Any = self.modulator
            modulation = Modulation(maps[count:], mfm.strides, mfm.projection, mfm.factor)
        return roi_tokens(
            maps[:count], self.strides, rois, self.norm, modulation, side=SIDE, eps=EPS
        )


class DecoderHead(nn.Module):
    """MAE's decoder over an RoI's tokens [R, side * side, C]; then their mean, then a new norm."""

    def __init__(self, inputs: int, width: int, depth: int, heads: int, side: int = SIDE) -> None:
        super().__init__()
        if depth < 1:
            raise ValueError("the decoder needs at least one block")
        self.heads, self.side = heads, side
        self.embed = nn.Linear(inputs, width)
        self.pos_embed = nn.Parameter(sine_table(width), requires_grad=False)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width, EPS)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.finish(tokens, 0)

    def begin(self, tokens: Tensor, depth: int) -> Tensor:
        """The tokens [R, side * side, D] after that many blocks."""
        return self._decode(tokens, 0, depth)

    def finish(self, tokens: Tensor, depth: int) -> Tensor:
        """From what `begin` gave to what `forward` would have."""
        return self.norm(self._decode(tokens, depth, None).to(self.pos_embed.dtype))

    def _decode(self, tokens: Tensor, start: int, stop: int | None) -> Tensor:
        embed, position = None, None
        if start == 0:
            embed, position = self.embed, resample(self.pos_embed, self.side, self.side)
        blocks = [block.weights() for block in self.blocks if isinstance(block, Block)][start:stop]
        return decode_roi_tokens(
            tokens, embed, position, blocks, self.heads, eps=EPS, mean=stop is None
        )


class BoxPredictor(FastRCNNOutputLayers):
    """Its layers start from PyTorch's defaults, as released, and stay in float32."""

    cls_score: nn.Linear
    bbox_pred: nn.Linear

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.cls_score = ExactLinear(self.cls_score.in_features, self.cls_score.out_features)
        self.bbox_pred = ExactLinear(self.bbox_pred.in_features, self.bbox_pred.out_features)


class MaskHead(MaskRCNNConvUpsampleHead):
    """Its last layer starts like the others, as released, and its logits are float32."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        nn.init.kaiming_normal_(self.predictor.weight, mode="fan_out")
        self.deconv.__class__ = Doubler

    def layers(self, x: Tensor) -> Tensor:
        return super().layers(x.contiguous(memory_format=torch.channels_last)).float()
