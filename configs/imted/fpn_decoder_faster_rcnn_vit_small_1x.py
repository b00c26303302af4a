"""Ablation: the pretrained decoder on the pyramid, whose width its first layers must take."""

from ..common.imted_parts import LEVELS, PYRAMID
from .imted_faster_rcnn_vit_small_1x import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

model.roi_heads.box_in_features = LEVELS
model.roi_heads.box_pooler.update(width=PYRAMID, strides=[4, 8, 16, 32], modulator=None)
train.fresh = ["roi_heads.box_pooler", "roi_heads.box_head.embed"]
