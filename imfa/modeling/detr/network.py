"""What the DETR family's box and pose models share."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from detectron2.structures import ImageList
from torch import Tensor, nn

from imfa.modeling.backbone import TimmBackbone
from imfa.modeling.base import Model
from imfa.modeling.classes import ClassTable
from imfa.modeling.detr.class_heads import ClassHead
from imfa.modeling.detr.criterion import SetCriterion
from imfa.modeling.detr.stages import Stacked
from imfa.modeling.detr.values import Pyramid, Stage, Targets
from imfa.modeling.images import Batcher


class Projection(nn.Conv2d):
    """From the last of a backbone's maps to the transformer's width."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__(channels[-1], width, 1)


class NormedProjection(Projection):
    """Anchor DETR's. The statistics include any padding."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__(channels, width)
        self.norm = nn.GroupNorm(32, width)
        nn.init.xavier_uniform_(self.weight)
        assert self.bias is not None
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(super().forward(x))


class SetPredictor(Model):
    CLASS_LAYERS = ("transformer.decoder.class_head",)
    COMPILED = ("run",)
    PRETRAINED_PARTS: ClassVar = {"timm": "backbone.body"}

    def __init__(
        self,
        classes: ClassTable,
        batcher: Batcher,
        backbone: TimmBackbone,
        projection: Projection,
        transformer: Stacked,
        criterion: SetCriterion,
    ) -> None:
        super().__init__(classes)
        self.batcher, self.backbone, self.projection = batcher, backbone, projection
        self.transformer, self.criterion = transformer, criterion

    @property
    def class_head(self) -> ClassHead:
        return self.transformer.decoder.class_head

    def start_without_checkpoint(self) -> None:
        self.backbone.load_pretrained()

    def stages(self, images: ImageList) -> list[Stage]:
        """Every stage's prediction and samples, for the output of `batcher`."""
        sizes = None
        if any(size != images.tensor.shape[2:] for size in images.image_sizes):
            sizes = torch.tensor(images.image_sizes).to(images.device, non_blocking=True)
        return self.run(images.tensor, sizes)

    def run(self, images: Tensor, sizes: Tensor | None) -> list[Stage]:
        """`stages` on tensors alone. `sizes` [B, 2] are the unpadded heights and widths."""
        *fine, top = self.backbone(images)
        maps, valid = [*fine, self.projection(top)], None
        if sizes is not None:
            cells = [
                -(-sizes[:, axis] * level.shape[2 + axis] // images.shape[2 + axis])
                for level in maps
                for axis in (1, 0)
            ]
            valid = torch.stack(cells, dim=1).unflatten(1, (-1, 2))
        return self.transformer(Pyramid(maps, valid))

    def losses(self, stages: Sequence[Stage], targets: Targets) -> dict[str, Tensor]:
        return self.criterion([stage.prediction for stage in stages], targets, self.class_head)
