"""The fused operators. They need PyTorch and torchvision, but not Detectron2."""

from imfa.ops.arguments import Affine
from imfa.ops.backend import fused_enabled, use_reference
from imfa.ops.decoder import BlockWeights, decode_roi_tokens
from imfa.ops.keypoints import KeypointSource, sample_keypoints
from imfa.ops.rois import Modulation, roi_tokens

__all__ = [
    "Affine",
    "BlockWeights",
    "KeypointSource",
    "Modulation",
    "decode_roi_tokens",
    "fused_enabled",
    "roi_tokens",
    "sample_keypoints",
    "use_reference",
]
