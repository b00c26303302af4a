"""Ours: the COCO-trained DETR with IMFA's sampler added, for fine-tuning."""

from ..common.detr_parts import add_retrofit
from .detr_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

add_retrofit(model, optimizer)
train.init_checkpoint = "hf://facebook/detr-resnet-50"
