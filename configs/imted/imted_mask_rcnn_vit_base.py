"""imTED Mask R-CNN on ViT-B."""

from ..common.imted_parts import add_masks
from .imted_faster_rcnn_vit_base import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

add_masks(model, data)
