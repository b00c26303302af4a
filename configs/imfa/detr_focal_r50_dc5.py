"""DETR (300 queries, focal loss) on a dilated C5, at stride 16."""

from .detr_focal_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

model.backbone.options.output_stride = 16
