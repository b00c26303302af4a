"""DAB-DETR + IMFA, as released."""

from ..common.detr_parts import add_imfa
from .dab_detr_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

add_imfa(model)
model.transformer.decoder.uniform_centres = True
