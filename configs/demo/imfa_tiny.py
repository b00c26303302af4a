"""A DAB-DETR + IMFA that learns generated shapes in minutes on a CPU."""

from imfa.data.shapes import SHAPES

from ..common.demo import use_shapes
from ..imfa.dab_detr_r50_imfa import data, dataloader, dims, lr_multiplier, model, optimizer, train

dims.update(width=64, heads=8, hidden=128, depth=3, queries=40)
model.classes = list(SHAPES)
model.backbone.update(name="resnet18", pretrained=False)
model.backbone.options = dict(
    channels=[16, 32, 64, 64], layers=[1, 1, 1, 1], output_stride=16, stem_type="deep", stem_width=8
)
model.transformer.sampler.update(ratio=0.25, keypoints=4)
model.transformer.sampler.dynamic_ffn.hidden = 16
model.criterion.loss_weights.ce = 2.0
model.min_detections = 0

use_shapes(data, dataloader, train)
optimizer.lr = 3e-4
optimizer.rates[0].factor = 5.0  # the backbone starts at random here
lr_multiplier.warmup = 50
train.update(epochs=5.0, output_dir="output/demo/imfa")
