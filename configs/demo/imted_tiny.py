"""An imTED that learns generated shapes in minutes on a CPU, from random weights."""

from imfa.data.shapes import SHAPES

from ..common.demo import use_shapes
from ..imted.imted_faster_rcnn_vit_base import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

dims.update(
    encoder=dict(width=64, depth=2, heads=2), decoder=dict(width=64, depth=1, heads=2), pyramid=32
)
model.classes = list(SHAPES)
model.backbone.encoder.update(drop_path=0.0, checkpointing=False)
model.proposal_generator.update(
    batch_size_per_image=64, pre_nms_topk=[100, 200], post_nms_topk=[50, 100]
)
model.proposal_generator.anchor_generator.sizes = [[12], [24], [48], [96], [192]]
model.roi_heads.update(batch_size_per_image=16, positive_fraction=0.5)

use_shapes(data, dataloader, train)
optimizer.update(lr=2e-3, rates=[])
lr_multiplier.warmup = 50
train.update(epochs=3.0, output_dir="output/demo/imted", clip_norm=5.0)
