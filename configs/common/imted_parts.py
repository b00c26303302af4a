"""Changes that turn an imTED config into one of its variants."""

from detectron2.config import LazyCall as L
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import FastRCNNConvFCHead
from omegaconf import DictConfig

from imfa import modeling as M

LEVELS = ["p2", "p3", "p4", "p5"]
PYRAMID = "${dims.pyramid}"


def _pooler(side: int) -> DictConfig:
    scales = [1 / 4, 1 / 8, 1 / 16, 1 / 32]
    return L(ROIPooler)(output_size=side, scales=scales, sampling_ratio=0, pooler_type="ROIAlignV2")


def add_masks(model: DictConfig, data: DictConfig) -> None:
    data.train.masks = data.val.masks = True
    model.roi_heads.proposal_matcher.claim = 0.5
    model.roi_heads.update(mask_in_features=LEVELS, mask_pooler=_pooler(14))
    model.roi_heads.mask_head = L(M.MaskHead)(
        input_shape=L(ShapeSpec)(channels=PYRAMID, height=14, width=14),
        num_classes="${..num_classes}",
        conv_dims=[PYRAMID] * 5,
    )


def use_single_scale(model: DictConfig) -> None:
    """imTED-SS: no modulator."""
    model.roi_heads.box_in_features = ["encoder"]
    model.roi_heads.box_pooler.modulator = None


def use_conv_head(model: DictConfig) -> None:
    """The paper's baseline. Four convolutions and one hidden layer come closest to its size."""
    model.roi_heads.update(box_in_features=LEVELS, box_pooler=_pooler(7))
    model.roi_heads.box_head = L(FastRCNNConvFCHead)(
        input_shape=L(ShapeSpec)(channels=PYRAMID, height=7, width=7),
        conv_dims=[PYRAMID] * 4,
        fc_dims=[1024],
    )
    model.roi_heads.box_predictor.input_shape = "${..box_head.fc_dims.0}"


def use_1x(train: DictConfig, lr_multiplier: DictConfig) -> None:
    """The ablations' 12 epochs."""
    train.epochs = 12.0
    lr_multiplier.update(drops=[9, 11], length=12)
