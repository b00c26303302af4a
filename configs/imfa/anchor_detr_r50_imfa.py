"""Anchor DETR + IMFA. No code was released for it, so the details are ours."""

from ..common.detr_parts import add_imfa
from .anchor_detr_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

add_imfa(model)
