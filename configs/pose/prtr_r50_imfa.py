"""PRTR + IMFA. No code was released for it, so the details are ours."""

from ..common.detr_parts import add_imfa
from .prtr_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

add_imfa(model)
