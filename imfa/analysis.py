"""Parameters and multiply-adds by part, counted on the meta device."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes
from omegaconf import DictConfig
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from imfa import ops
from imfa.checkpoints.fitting import pretrained_keys, within
from imfa.config import build
from imfa.modeling import Model, Rcnn, ViTPyramid
from imfa.modeling.detr.network import SetPredictor

ROIS = 512  # as the imTED paper counts
GROUPS = ("transformer", "roi_heads")  # listed by their children


class Part(NamedTuple):
    name: str
    parameters: int
    multiply_adds: int


def _sampling(maps: Sequence[torch.Size], points: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * 4 * points[0] * points[1] * sum(level[1] for level in maps)


def _pooling(
    maps: Sequence[torch.Size], rois: torch.Size, strides: Any, side: int, *_: Any, **__: Any
) -> int:
    """One bilinear read for each bin, which is the least: larger boxes take more."""
    return 2 * 4 * rois[0] * side * side * maps[0][1]


def _attention(qkv: torch.Size, **_: Any) -> int:
    return 2 * 2 * qkv[0] * qkv[1] ** 2 * qkv[2] // 3


def _cpu_attention(q: torch.Size, k: torch.Size, v: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * q[0] * q[1] * q[2] * k[2] * (k[3] + v[3])


def _convolution(x: torch.Size, weight: torch.Size, *_: Any, out_shape: torch.Size) -> int:
    return 2 * out_shape.numel() * weight[1:].numel()


def flop_counter() -> FlopCounterMode:
    """PyTorch's counter, which takes a multiply-add for two, with the kernels that it misses."""
    kernels = torch.ops.imfa
    formulas = {
        kernels.sample_keypoints: _sampling,
        kernels.pool_rois: _pooling,
        kernels.pool_norm_rois: _pooling,
        kernels.short_attention: _attention,
        kernels.long_attention: _cpu_attention,
        kernels.convolve_3x3: lambda x, weight, *_, **__: 2 * x[:3].numel() * weight.numel(),
        torch.ops.mkldnn._convolution_pointwise: _convolution,
        torch.ops.mkldnn._convolution_pointwise_: lambda _, *rest, **kw: _convolution(*rest, **kw),
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _cpu_attention,
    }
    return FlopCounterMode(display=False, custom_mapping=formulas)


def _parts(model: Model) -> dict[str, nn.Module]:
    parts: dict[str, nn.Module] = {}
    for name, child in model.named_children():
        if name in GROUPS or isinstance(child, ViTPyramid):
            parts |= {f"{name}.{inner}": module for inner, module in child.named_children()}
        else:
            parts[name] = child
    return parts


@contextmanager
def by_part(model: Model, meter: Callable[[], float]) -> Iterator[dict[str, float]]:
    """How far the `meter` advances within each of the model's parts."""
    totals: dict[str, float] = defaultdict(float)
    depth, start = 0, 0.0

    def enter(*_: Any) -> None:
        nonlocal depth, start
        start, depth = start if depth else meter(), depth + 1

    def leave(name: str, *_: Any) -> None:
        nonlocal depth
        if not (depth := depth - 1):
            totals[name] += meter() - start

    with ExitStack() as hooks:
        for name, part in _parts(model).items():
            for module in part.modules():
                hooks.enter_context(module.register_forward_pre_hook(enter))
                hooks.enter_context(module.register_forward_hook(partial(leave, name)))
        yield totals


def _run(model: Model, size: Sequence[int], detections: int) -> None:
    """The model's arithmetic, without the steps that depend on values, such as NMS."""
    inputs = [{"image": torch.empty(3, *size, device="meta")}]
    images = model.get_submodule("batcher")([inputs[0]["image"]])
    if isinstance(model, SetPredictor):
        model.stages(images)
    elif isinstance(model, Rcnn):
        rpn, heads = model.proposal_generator, model.roi_heads
        features = model.backbone(images.tensor)
        rpn.rpn_head([features[name] for name in rpn.in_features])

        def pool(pooler: Any, names: list[str], count: int) -> torch.Tensor:
            maps = [features[name] for name in names]
            if hasattr(pooler, "output_size"):  # Detectron2's own
                return maps[0].new_empty(count, maps[0].shape[1], *pooler.output_size)
            return pooler(maps, [Boxes(torch.empty(count, 4, device="meta"))])

        heads.box_predictor(heads.box_head(pool(heads.box_pooler, heads.box_in_features, ROIS)))
        if heads.mask_on:
            masks = pool(heads.mask_pooler, heads.mask_in_features, detections)
            for layer in heads.mask_head:
                masks = layer(masks)
    else:
        model(inputs)


def default_size(config: DictConfig) -> list[int]:
    """What the config's evaluation makes of a 480x640 picture, or its crop size."""
    mapper = build(config.dataloader.test.mapper)
    if hasattr(mapper, "prepare"):
        sample, _ = mapper.prepare(np.zeros((480, 640, 3), np.uint8))
        return list(sample["image"].shape[1:])
    return [mapper.height, mapper.width]


def analyze(config: DictConfig, size: Sequence[int]) -> list[Part]:
    """For one picture of this height and width, with the heads of all stages, as the kernels run
    it. Counts matrix products, convolutions, attention and our kernels' reads."""
    with torch.device("meta"):
        model = build(config.model).eval()
    counter = flop_counter()
    with counter, ops.use_reference(False), by_part(model, counter.get_total_flops) as flops:
        _run(model, size, config.data.get("max_detections", 0))
    rows = [
        Part(name, sum(p.numel() for p in part.parameters()), int(flops[name]) // 2)
        for name, part in _parts(model).items()
    ]
    total = Part("total", sum(row.parameters for row in rows), counter.get_total_flops() // 2)
    return [*(row for row in rows if row.parameters), total]


def scratch_parameters(config: DictConfig) -> int | None:
    """How many of an imTED config's parameters MAE does not supply; None for other models."""
    with torch.device("meta"):
        model = build(config.model)
    if "encoder" not in model.PRETRAINED_PARTS:
        return None
    supplied = {key for key in pretrained_keys(model) if not within(key, config.train.fresh)}
    return sum(p.numel() for name, p in model.named_parameters() if name not in supplied)
