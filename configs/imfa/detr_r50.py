"""The original DETR: 100 queries and a softmax, for 300 epochs."""

from detectron2.config import LazyCall as L

from imfa import modeling as M
from imfa.engine import ModuleRate, StepSchedule, adamw

from ..common.coco import data, dataloader
from ..common.detr_parts import WIDTH, decoder, encoder
from ..common.train import train

dims = dict(width=256, heads=8, hidden=2048, depth=6, queries=100, dropout=0.1)

model = L(M.Detr)(
    classes=M.COCO_SLOTS,
    batcher=L(M.Batcher)(),
    backbone=L(M.TimmBackbone)(
        name="resnet50.tv_in1k", options={}, pretrained=True, frozen=["conv1", "layer1"]
    ),
    projection=L(M.Projection)(
        channels=L(M.feature_channels)(
            name="${model.backbone.name}", options="${model.backbone.options}"
        ),
        width=WIDTH,
    ),
    transformer=L(M.Stacked)(
        position=L(M.SinePosition)(width=WIDTH, temperature=10000, offset=1.0),
        encoder=encoder(M.Encoder, M.PackedAttention),
        decoder=decoder(M.DetrDecoder, M.PackedAttention, M.PackedAttention, M.SoftmaxHead),
    ),
    criterion=L(M.SetCriterion)(
        distances=L(M.BoxDistances)(eps=0.0),
        cost_weights=dict(ce=1.0, bbox=5.0, giou=2.0),
        loss_weights=dict(ce=1.0, bbox=5.0, giou=2.0),
    ),
    detections="${data.max_detections}",
)

optimizer = L(adamw)(
    lr=1e-4,
    weight_decay=1e-4,
    rates=[L(ModuleRate)(module="backbone", factor=0.1)],
    decay_vectors=True,
)
lr_multiplier = L(StepSchedule)(drops=[200], length=300)
train.epochs = 300.0
train.clip_norm = 0.1
