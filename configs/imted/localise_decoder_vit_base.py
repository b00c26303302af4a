"""Single-object localisation with MAE's encoder and decoder (Table 1).

The paper gives no recipe, so this one is ours.
"""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from imfa import modeling as M
from imfa.evaluation import LocalisationEvaluator

from ..common.imted_parts import use_1x
from .imted_faster_rcnn_vit_base import (
    data,
    dataloader,
    dims,
    lr_multiplier,
    model,
    optimizer,
    train,
)

model.roi_heads.box_head.update(inputs="${dims.encoder.width}", side=14)
model = L(M.Locator)(
    classes=M.COCO_CLASSES,
    batcher=L(M.Batcher)(),
    encoder=model.backbone.encoder,
    head=model.roi_heads.box_head,
    width="${dims.decoder.width}",
)
optimizer.rates[0].update(module="encoder", stem=["encoder"])

data = dict(train=data.train, val=data.val)
data["train"].single_object = data["val"].single_object = True
_square = L(T.Resize)(shape=224)
dataloader.train.update(total_batch_size=64, group_by_aspect=False)
dataloader.train.mapper.augmentations = [L(T.RandomFlip)(), _square]
dataloader.test.update(batch_size=16)
dataloader.test.mapper.augmentations = [_square]
dataloader.evaluator = L(LocalisationEvaluator)(classes="${model.classes}")
use_1x(train, lr_multiplier)
