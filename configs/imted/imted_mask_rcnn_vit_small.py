"""imTED Mask R-CNN on ViT-S."""

from ..common.imted_parts import add_masks
from .imted_faster_rcnn_vit_small import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

add_masks(model, data)
