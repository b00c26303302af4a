"""Conditional DETR."""

from imfa import modeling as M

from ..common.detr_parts import decoder
from .detr_focal_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

model.transformer.decoder = decoder(
    M.ConditionalDecoder, M.SplitAttention, M.ConditionalAttention, M.FocalHead
)
