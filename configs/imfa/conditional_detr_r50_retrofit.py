"""Ours: the COCO-trained Conditional DETR with IMFA's sampler added."""

from ..common.detr_parts import add_retrofit
from .conditional_detr_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

add_retrofit(model, optimizer)
train.init_checkpoint = "hf://microsoft/conditional-detr-resnet-50"
