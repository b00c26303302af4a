"""imTED Faster R-CNN on MAE's ViT-L."""

from .imted_faster_rcnn_vit_base import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

dims.encoder.update(width=1024, depth=24, heads=16)
model.backbone.encoder.drop_path = 0.3
# As released, and as its checkpoints need: the pyramid comes from half the depth.
model.backbone.taps = [11, 11, 11, 11]
train.init_checkpoint = "hf://facebook/vit-mae-large"
