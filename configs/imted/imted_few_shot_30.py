"""Few-shot detection, second stage: all classes, from 30 objects of each."""

from ..common.few_shot import SPLITS
from .imted_few_shot_10 import data, dataloader, dims, lr_multiplier, model, optimizer, train

data.train.annotations = f"{SPLITS}/full_box_30shot_*_trainval.json"
train.output_dir = "output/few_shot_30"
