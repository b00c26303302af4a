"""Parts of the DETR family's configs, sized by `dims`."""

from detectron2.config import LazyCall as L
from omegaconf import DictConfig
from torch import nn

from imfa import modeling as M
from imfa.engine import ModuleRate

WIDTH = "${dims.width}"


def attention(kind: type) -> DictConfig:
    return L(kind)(width=WIDTH, heads="${dims.heads}", dropout="${dims.dropout}")


def ffn(activation: type = nn.ReLU) -> DictConfig:
    return L(M.FeedForward)(
        width=WIDTH, hidden="${dims.hidden}", dropout="${dims.dropout}", activation=L(activation)()
    )


def encoder(kind: type, attends: type, activation: type = nn.ReLU) -> DictConfig:
    layer = L(M.EncoderLayer)(attention=attention(attends), ffn=ffn(activation))
    return L(kind)(layer=layer, depth="${dims.depth}")


def decoder(
    kind: type,
    attends: type,
    reads: type,
    head: type,
    activation: type = nn.ReLU,
    **options: object,
) -> DictConfig:
    layer = L(M.DecoderLayer)(
        attention=attention(attends), cross_attention=attention(reads), ffn=ffn(activation)
    )
    class_head = L(head)(width=WIDTH, classes="${model.classes}")
    return L(kind)(
        layer=layer,
        depth="${dims.depth}",
        class_head=class_head,
        queries="${dims.queries}",
        **options,
    )


def _sampler(ratio: float, dynamic_ffn: DictConfig | None) -> DictConfig:
    return L(M.Sampler)(
        width=WIDTH,
        channels="${model.projection.channels}",
        queries="${dims.queries}",
        ratio=ratio,
        keypoints=8,
        keypoint_rule=L(M.LearnedKeypoints)(),
        scale_rule=L(M.LearnedScales)(),
        dynamic_ffn=dynamic_ffn,
    )


def add_imfa(model: DictConfig) -> None:
    """Interleaves the layers and adds the sampler. Positions move to the cells' centres, so that
    a keypoint agrees with the cell under it, and packed encoder attention is split."""
    transformer = model.transformer
    transformer._target_ = M.Interleaved
    transformer.position.offset = 0.5
    if transformer.encoder.layer.attention._target_ is M.PackedAttention:
        transformer.encoder.layer.attention._target_ = M.SplitAttention
    transformer.sampler = _sampler(ratio=0.2, dynamic_ffn=L(M.DynamicFFN)(width=WIDTH, hidden=64))


def add_retrofit(model: DictConfig, optimizer: DictConfig) -> None:
    """Ours: adds the sampler to a trained detector. The new part learns faster than the rest."""
    model.transformer._target_ = M.Retrofit
    model.transformer.refiner = L(M.Refiner)(
        sampler=_sampler(ratio=1.0, dynamic_ffn=None), width=WIDTH, hidden=WIDTH
    )
    optimizer.rates.append(L(ModuleRate)(module="transformer.refiner", factor=3.0))
