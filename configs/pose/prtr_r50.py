"""PRTR's pose stage on 384x288 crops."""

from detectron2.config import LazyCall as L

from imfa import modeling as M
from imfa.data import PersonMapper
from imfa.evaluation import PoseEvaluator

from ..common.coco import split
from ..imfa.detr_r50 import dataloader, dims, lr_multiplier, model, optimizer, train

data = dict(
    train=split("train2017", "person_keypoints", keypoints=True),
    val=split("val2017", "person_keypoints", keypoints=True),
    crop_size=[384, 288],
    boxes=None,  # a person detector's results file; by default the labelled people's boxes
)
dataloader.train.mapper = L(PersonMapper)(
    size="${data.crop_size}", classes="${model.classes}", scale=0.3, rotation=40.0, flip=0.5
)
dataloader.train.total_batch_size = 128
dataloader.test.mapper = L(PersonMapper)(size="${data.crop_size}", boxes="${data.boxes}")
dataloader.test.batch_size = 32
dataloader.evaluator = L(PoseEvaluator)(classes="${model.classes}")

dims.dropout = 0.0
del model.detections
model.update(_target_=M.Prtr, classes=M.COCO_JOINTS, flip_test=True, bgr=True)
model.transformer.decoder.update(_target_=M.PointDecoder, region_size=0.25)
model.criterion = L(M.SetCriterion)(
    distances=L(M.PointDistances)(),
    cost_weights=dict(ce=1.0, kpts=5.0),
    loss_weights=dict(ce=1.0, kpts=5.0),
)

lr_multiplier.update(drops=[120, 140], length=200, factor=0.5)
train.epochs = 200.0
