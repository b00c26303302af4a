"""PRTR on ResNet-101, with 512x384 crops."""

from .prtr_r101 import data, dataloader, dims, lr_multiplier, model, optimizer, train

data.crop_size = [512, 384]
