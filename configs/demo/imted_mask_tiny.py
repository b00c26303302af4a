"""The demo's imTED, with masks."""

from ..common.imted_parts import add_masks
from .imted_tiny import data, dataloader, dims, lr_multiplier, model, optimizer, train

add_masks(model, data)
train.output_dir = "output/demo/imted_mask"
