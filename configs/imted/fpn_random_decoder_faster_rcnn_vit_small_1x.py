"""Ablation: a decoder that starts at random, on the pyramid."""

from .fpn_decoder_faster_rcnn_vit_small_1x import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

train.fresh = ["roi_heads.box_pooler", "roi_heads.box_head"]
