"""imTED on ViT-S for 12 epochs, as in the ablations."""

from ..common.imted_parts import use_1x
from .imted_faster_rcnn_vit_small import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

use_1x(train, lr_multiplier)
