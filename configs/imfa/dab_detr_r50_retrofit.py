"""Ours: the COCO-trained DAB-DETR with IMFA's sampler added."""

from ..common.detr_parts import add_retrofit
from .dab_detr_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

add_retrofit(model, optimizer)
train.init_checkpoint = "hf://IDEA-Research/dab-detr-resnet-50"
