"""imTED Faster R-CNN on ViT-S.

Meta published no MAE of this size, so train.init_checkpoint must be given.
"""

from omegaconf import MISSING

from .imted_faster_rcnn_vit_base import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

dims.encoder.update(width=384, heads=6)
dims.decoder.update(width=256, depth=4, heads=8)
model.backbone.encoder.drop_path = 0.1
train.init_checkpoint = MISSING
