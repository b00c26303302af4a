"""DAB-DETR + IMFA on Swin-T."""

from .dab_detr_r50_imfa import data, dataloader, dims, lr_multiplier, model, optimizer, train

model.backbone.name = "swin_tiny_patch4_window7_224.ms_in1k"
