"""Few-shot detection, second stage: all classes, from 10 objects of each."""

from detectron2.config import LazyCall as L

from imfa.engine import LayerDecay

from ..common.few_shot import BASE, NOVEL, SPLITS
from .imted_few_shot_base import data, dataloader, dims, lr_multiplier, model, optimizer, train

data.train.update(annotations=f"{SPLITS}/full_box_10shot_*_trainval.json", classes=None)
dataloader.evaluator.novel = NOVEL
model.classes = BASE + NOVEL
stem = ["roi_heads.box_pooler.norm", "roi_heads.box_head.embed"]
optimizer.rates = [
    L(LayerDecay)(module="roi_heads.box_head", depth="${dims.decoder.depth}", rate=0.8, stem=stem)
]
lr_multiplier.update(drops=[81, 99], length=108)
train.update(epochs=108.0, freeze=["backbone.encoder", "backbone.resamplers"])
train.init_checkpoint = f"{train.output_dir}/model_final.pth"
train.output_dir = "output/few_shot_10"
