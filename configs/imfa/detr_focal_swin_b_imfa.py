"""DETR (300 queries, focal loss) + IMFA on Swin-B."""

from .detr_focal_r50_imfa import data, dataloader, dims, lr_multiplier, model, optimizer, train

model.backbone.name = "swin_base_patch4_window12_384.ms_in22k"
