"""DAB-DETR on ConvNeXt-B."""

from .dab_detr_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

model.backbone.name = "convnext_base.fb_in22k"
