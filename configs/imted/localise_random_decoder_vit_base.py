"""Single-object localisation with a decoder that starts at random."""

from .localise_decoder_vit_base import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

train.fresh = ["head"]
