"""The parts that configs name. Saved configs refer to them here, so these names stay."""

from imfa.modeling.backbone import TimmBackbone, feature_channels
from imfa.modeling.base import Model
from imfa.modeling.classes import COCO_CLASSES, COCO_JOINTS, COCO_SLOTS, class_count
from imfa.modeling.detr.attention import (
    ConditionalAttention,
    PackedAttention,
    RowColumnAttention,
    SplitAttention,
)
from imfa.modeling.detr.class_heads import FocalHead, SoftmaxHead
from imfa.modeling.detr.criterion import BoxDistances, PointDistances, SetCriterion
from imfa.modeling.detr.decoders import (
    AnchorDecoder,
    ConditionalDecoder,
    DabDecoder,
    DetrDecoder,
    PointDecoder,
)
from imfa.modeling.detr.detector import Detr
from imfa.modeling.detr.encoders import AnchorEncoder, DabEncoder, Encoder
from imfa.modeling.detr.layers import DecoderLayer, EncoderLayer, FeedForward, PReLU
from imfa.modeling.detr.network import NormedProjection, Projection
from imfa.modeling.detr.pose import Prtr
from imfa.modeling.detr.position import AxisPosition, SinePosition
from imfa.modeling.detr.retrofit import Refiner, Retrofit
from imfa.modeling.detr.sampler import (
    AveragedScales,
    DynamicFFN,
    LearnedKeypoints,
    LearnedScales,
    RandomKeypoints,
    Sampler,
)
from imfa.modeling.detr.stages import Interleaved, Stacked
from imfa.modeling.images import Batcher
from imfa.modeling.imted.backbone import SimplePyramid, TopDownPyramid, ViTPyramid
from imfa.modeling.imted.heads import BoxPredictor, DecoderHead, MaskHead, Modulator, TokenPooler
from imfa.modeling.imted.locator import Locator, MeanHead
from imfa.modeling.imted.proposals import BoxCoder, ClaimingMatcher, ProposalHead, ProposalNetwork
from imfa.modeling.imted.rcnn import Rcnn
from imfa.modeling.imted.rejection import Screen, ScreenedHeads
from imfa.modeling.imted.vit import ViT
