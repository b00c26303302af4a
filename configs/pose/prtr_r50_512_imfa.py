"""PRTR + IMFA on ResNet-50, with 512x384 crops."""

from .prtr_r50_imfa import data, dataloader, dims, lr_multiplier, model, optimizer, train

data.crop_size = [512, 384]
