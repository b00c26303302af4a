"""imTED-SS Faster R-CNN on ViT-S: RoIs come from the encoder's map alone."""

from ..common.imted_parts import use_single_scale
from .imted_faster_rcnn_vit_small import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

use_single_scale(model)
