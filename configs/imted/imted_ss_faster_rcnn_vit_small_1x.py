"""Ablation: no modulator."""

from ..common.imted_parts import use_single_scale
from .imted_faster_rcnn_vit_small_1x import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

use_single_scale(model)
