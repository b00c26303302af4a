"""Single-object localisation with MAE's encoder alone."""

from detectron2.config import LazyCall as L

from imfa import modeling as M

from .localise_decoder_vit_base import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

model.width = "${dims.encoder.width}"
model.head = L(M.MeanHead)(width="${model.width}")
