"""The papers' learning rates, weight decays and schedules."""

import pytest
import torch

from imfa.config import build, load_config
from imfa.engine.models import freeze

ENCODER, HEAD = "backbone.encoder", "roi_heads.box_head"
FROZEN = None

RECIPES = {
    "dab_detr_r50_imfa": {
        "backbone.body.conv1.weight": FROZEN,
        "backbone.body.layer1.2.conv3.weight": FROZEN,
        "backbone.body.layer2.0.conv1.weight": (0.1, 1e-4),
        "transformer.decoder.norm.bias": (1, 1e-4),
        "transformer.sampler.projections.0.weight": (1, 1e-4),
    },
    "imted_faster_rcnn_vit_base": {
        f"{ENCODER}.cls_token": (0.75**13, 0),
        f"{ENCODER}.pos_embed": (0.75**13, 0),
        f"{ENCODER}.patch_embed.weight": (0.75**13, 0.05),
        f"{ENCODER}.blocks.0.qkv.weight": (0.75**12, 0.05),
        f"{ENCODER}.blocks.11.norm2.weight": (0.75, 0),
        "backbone.resamplers.0.0.weight": (1, 0.05),
        "roi_heads.box_pooler.modulator.factor": (1, 0),
        f"{HEAD}.blocks.0.fc1.weight": (1, 0.05),
        f"{HEAD}.pos_embed": FROZEN,
    },
    "imted_faster_rcnn_vit_large": {f"{ENCODER}.blocks.11.fc1.weight": (0.75**13, 0.05)},
    "imted_few_shot_30": {
        f"{ENCODER}.blocks.11.fc1.weight": FROZEN,
        "backbone.resamplers.0.1.weight": FROZEN,
        "backbone.pyramid.laterals.0.weight": (1, 0.05),
        "roi_heads.box_pooler.norm.weight": (0.8**9, 0),
        "roi_heads.box_pooler.modulator.projection.weight": (1, 0.05),
        f"{HEAD}.embed.weight": (0.8**9, 0.05),
        f"{HEAD}.blocks.0.fc1.weight": (0.8**8, 0.05),
        f"{HEAD}.blocks.7.fc1.bias": (0.8, 0),
        f"{HEAD}.norm.weight": (1, 0),
    },
}


@pytest.mark.parametrize("name", RECIPES)
def test_rates_and_decays(name):
    config = load_config(name)
    with torch.device("meta"):
        model = build(config.model)
    freeze(model, config.train.freeze)
    groups = build(config.optimizer, model=model).param_groups
    settings = {
        p: (group["lr"] / 1e-4, group["weight_decay"]) for group in groups for p in group["params"]
    }
    for key, expected in RECIPES[name].items():
        assert settings.get(model.get_parameter(key)) == pytest.approx(expected), key


@pytest.mark.parametrize(
    ("name", "epochs", "factors"),
    [
        ("dab_detr_r50_imfa", 50, {0: 1, 39_999: 1, 40_000: 0.1}),
        ("prtr_r50", 200, {119_999: 1, 120_000: 0.5, 140_000: 0.25}),
        (
            "imted_faster_rcnn_vit_base",
            36,
            {0: 0.001, 250: 0.5005, 500: 1, 27_000: 0.1, 33_000: 0.01},
        ),
        ("imted_faster_rcnn_vit_small_1x", 12, {8_999: 1, 9_000: 0.1, 11_000: 0.01}),
    ],
)
def test_schedules_at_1000_iterations_an_epoch(name, epochs, factors):
    config = load_config(name)
    schedule = build(config.lr_multiplier)
    assert config.train.epochs == epochs
    assert {step: schedule(step, 1000 * epochs) for step in factors} == pytest.approx(factors)
