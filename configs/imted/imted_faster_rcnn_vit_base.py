"""imTED Faster R-CNN on MAE's ViT-B, for 36 epochs."""

from detectron2.config import LazyCall as L
from detectron2.modeling import StandardROIHeads
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator

from imfa import modeling as M
from imfa.data import MmdetResize
from imfa.engine import LayerDecay, StepSchedule, adamw

from ..common.coco import data, loaders
from ..common.train import train

dims = dict(
    encoder=dict(width=768, depth=12, heads=12),
    decoder=dict(width=512, depth=8, heads=16),
    pyramid=256,
)
WIDTH, PYRAMID = "${dims.encoder.width}", "${dims.pyramid}"

model = L(M.Rcnn)(
    classes=M.COCO_CLASSES,
    batcher=L(M.Batcher)(multiple=32),
    backbone=L(M.ViTPyramid)(
        encoder=L(M.ViT)(
            width=WIDTH,
            depth="${dims.encoder.depth}",
            heads="${dims.encoder.heads}",
            drop_path=0.2,
            checkpointing=True,
        ),
        taps=[-1, -1, -1, -1],
        pyramid=L(M.SimplePyramid)(inputs=WIDTH, channels=PYRAMID),
    ),
    proposal_generator=L(M.ProposalNetwork)(
        in_features=["p2", "p3", "p4", "p5", "p6"],
        head=L(M.ProposalHead)(in_channels=PYRAMID, num_anchors=3),
        anchor_generator=L(DefaultAnchorGenerator)(
            sizes=[[32], [64], [128], [256], [512]],
            aspect_ratios=[0.5, 1.0, 2.0],
            strides=[4, 8, 16, 32, 64],
            offset=0.0,
        ),
        anchor_matcher=L(M.ClaimingMatcher)(negative=0.3, positive=0.7, claim=0.3),
        box2box_transform=L(M.BoxCoder)(weights=[1.0, 1.0, 1.0, 1.0]),
        batch_size_per_image=256,
        positive_fraction=0.5,
        pre_nms_topk=[2000, 1000],  # in training, and otherwise
        post_nms_topk=[1000, 1000],
        nms_thresh=0.7,
    ),
    roi_heads=L(StandardROIHeads)(
        num_classes=L(M.class_count)(classes="${model.classes}"),
        batch_size_per_image=512,
        positive_fraction=0.25,
        proposal_matcher=L(M.ClaimingMatcher)(negative=0.5, positive=0.5, claim=None),
        box_in_features=["encoder", "p2", "p3", "p4", "p5"],
        box_pooler=L(M.TokenPooler)(
            width=WIDTH,
            strides=[16],
            modulator=L(M.Modulator)(channels=PYRAMID, width=WIDTH, strides=[4, 8, 16, 32]),
        ),
        box_head=L(M.DecoderHead)(
            inputs="${..box_pooler.width}",
            width="${dims.decoder.width}",
            depth="${dims.decoder.depth}",
            heads="${dims.decoder.heads}",
        ),
        box_predictor=L(M.BoxPredictor)(
            input_shape="${dims.decoder.width}",
            num_classes="${..num_classes}",
            box2box_transform=L(M.BoxCoder)(weights=[10.0, 10.0, 5.0, 5.0]),
            box_reg_loss_type="giou",
            loss_weight=dict(loss_box_reg=10.0),
            test_score_thresh=0.05,
            test_nms_thresh=0.5,
            test_topk_per_image="${data.max_detections}",
        ),
    ),
)

data.train.keep_empty = False
dataloader = loaders(MmdetResize, max_size_before_crop="${data.max_size}")
dataloader["train"].group_by_aspect = True

optimizer = L(adamw)(
    lr=1e-4,
    weight_decay=0.05,
    rates=[
        L(LayerDecay)(
            module="backbone.encoder",
            depth="${dims.encoder.depth}",
            rate=0.75,
            stem=["backbone.encoder"],
        )
    ],
    decay_vectors=False,
)
lr_multiplier = L(StepSchedule)(drops=[27, 33], length=36, warmup=500)
train.update(epochs=36.0, init_checkpoint="hf://facebook/vit-mae-base")
train.amp.update(enabled="auto", dtype="float16")
