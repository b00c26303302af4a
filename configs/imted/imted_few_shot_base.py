"""Few-shot detection, first stage: the 60 base classes."""

from ..common.few_shot import BASE, IMAGES, SPLITS
from .imted_faster_rcnn_vit_base import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

data.train.update(annotations=f"{SPLITS}/datasplit/trainvalno5k.json", images=IMAGES, classes=BASE)
data.val.update(
    annotations=f"{SPLITS}/datasplit/5k.json", images=IMAGES, classes="${..train.classes}"
)
model.classes = BASE
lr_multiplier.update(drops=[18, 22], length=24)
train.update(epochs=24.0, output_dir="output/few_shot_base")
