"""Ablation: a convolutional box head on the pyramid."""

from ..common.imted_parts import use_conv_head
from .imted_faster_rcnn_vit_small_1x import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

use_conv_head(model)
