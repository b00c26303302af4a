"""The paper's baseline: Faster R-CNN on ViT-B with a convolutional box head."""

from ..common.imted_parts import use_conv_head
from .imted_faster_rcnn_vit_base import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

use_conv_head(model)
