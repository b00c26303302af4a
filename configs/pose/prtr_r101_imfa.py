"""PRTR + IMFA on ResNet-101."""

from .prtr_r50_imfa import data, dataloader, dims, lr_multiplier, model, optimizer, train

model.backbone.name = "resnet101.tv_in1k"
