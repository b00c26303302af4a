import argparse
import os
import pickle

import numpy as np
import pytest
import torch
from timm.models.vision_transformer import Block

import imfa
from imfa.checkpoints import read_checkpoint, write_checkpoint
from imfa.config import load_config
from imfa.engine.models import starting_model
from imfa.errors import UserError
from tests import helpers

IMTED = "imted_faster_rcnn_vit_base"


def start(name, path, classes=("a", "b"), *overrides):
    overrides = [*helpers.shrinking(name), f"train.init_checkpoint={path}", *overrides]
    return starting_model(load_config(name, overrides), classes)


@pytest.fixture
def mae(tmp_path):
    """A small MAE in Meta's layout, which is timm's."""
    weights = {"cls_token": torch.randn(1, 1, 32), "mask_token": torch.randn(1, 1, 32)}
    weights |= {name: torch.randn(1, 197, 32) for name in ("pos_embed", "decoder_pos_embed")}
    parts = {
        "patch_embed.proj": torch.nn.Conv2d(3, 32, 16),
        "blocks": torch.nn.ModuleList(Block(32, 1, qkv_bias=True) for _ in range(2)),
        "decoder_blocks": torch.nn.ModuleList(Block(32, 1, qkv_bias=True) for _ in range(3)),
        **{name: torch.nn.LayerNorm(32) for name in ("norm", "decoder_norm")},
        **{name: torch.nn.Linear(32, 32) for name in ("decoder_embed", "decoder_pred")},
    }
    for prefix, part in parts.items():
        weights |= {f"{prefix}.{key}": torch.randn_like(x) for key, x in part.state_dict().items()}
    torch.save({"model": weights}, tmp_path / "mae.pth")
    return tmp_path / "mae.pth", weights


def test_mae_fills_the_encoder_the_norm_and_the_first_decoder_blocks(mae):
    path, weights = mae
    model = start(IMTED, path)
    head = model.roi_heads.box_head
    assert torch.equal(
        model.backbone.encoder.blocks[1].fc2.weight, weights["blocks.1.mlp.fc2.weight"]
    )
    assert torch.equal(model.roi_heads.box_pooler.norm.bias, weights["norm.bias"])
    assert torch.equal(head.blocks[1].qkv.weight, weights["decoder_blocks.1.attn.qkv.weight"])
    assert (head.norm.weight == 1).all()


@pytest.mark.parametrize(
    ("name", "pretrained"),
    [
        ("fpn_decoder_faster_rcnn_vit_small_1x", True),
        ("fpn_random_decoder_faster_rcnn_vit_small_1x", False),
        ("baseline_mask_rcnn_vit_base", False),
        ("localise_decoder_vit_base", True),
        ("localise_random_decoder_vit_base", False),
        ("localise_encoder_vit_base", False),
    ],
)
def test_variants_take_their_share_of_mae(mae, name, pretrained):
    path, weights = mae
    ours = start(name, path).state_dict().values()
    for key, expected in {"cls_token": True, "decoder_blocks.0.mlp.fc1.bias": pretrained}.items():
        assert any(torch.equal(tensor, weights[key]) for tensor in ours) == expected


def test_an_mae_without_its_decoder_is_refused(mae):
    path, weights = mae
    torch.save({key: x for key, x in weights.items() if "decoder" not in key}, path)
    with pytest.raises(UserError, match=r"lacks roi_heads\.box_head.*train\.fresh"):
        start(IMTED, path)


def test_a_pretrained_network_is_not_a_detector(mae):
    with pytest.raises(UserError, match="not a trained detector"):
        imfa.load_model("imted_tiny", mae[0])
    with pytest.raises(UserError, match="no layout that fits"):
        start("imfa_tiny", mae[0])


def test_vit_s_does_not_start_at_random_unasked():
    with pytest.raises(UserError, match="none is published"):
        starting_model(load_config("imted_faster_rcnn_vit_small"), ["a"])


@pytest.mark.parametrize(
    ("override", "message"),
    [("dims.depth=4", "lacks"), ("dims.depth=2", "surplus"), ("dims.hidden=8", "other shapes")],
)
def test_weights_that_do_not_fit_are_an_error(tmp_path, override, message):
    write_checkpoint(tmp_path / "a.pth", imfa.load_model("imfa_tiny"), {})
    with pytest.raises(UserError, match=message):
        imfa.load_model("imfa_tiny", tmp_path / "a.pth", [override])
    with pytest.raises(UserError, match=message):
        start("imfa_tiny", tmp_path / "a.pth", ["a"], override)


def test_the_head_grows_by_class_name(tmp_path):
    name = "imted_mask_rcnn_vit_base"
    old = start(name, None, ["cat", "dog"], "train.seed=1")
    write_checkpoint(tmp_path / "a.pth", old, {})
    new = start(name, tmp_path / "a.pth", ["ant", "dog", "bee", "cat"])
    for key, tensor in new.state_dict().items():
        before = old.state_dict()[key]
        if "cls_score" in key:
            assert torch.equal(tensor[[3, 1, 4]], before)
        elif "mask_head.predictor" in key:
            assert torch.equal(tensor[[3, 1]], before)
        elif "bbox_pred" not in key:
            assert torch.equal(tensor, before)
    assert start(name, tmp_path / "a.pth", ["dog", "cat"]).class_names == ["cat", "dog"]


def test_coco_keeps_its_91_slots():
    model = start(
        "dab_detr_r50", None, imfa.modeling.COCO_CLASSES[::-1], "model.backbone.pretrained=False"
    )
    assert (model.class_head.out_features, model.class_names[:2]) == (91, ["person", "bicycle"])


def test_what_the_releases_keep_beside_their_tensors_loads(tmp_path):
    extras = {
        "args": argparse.Namespace(lr=1),
        "perf": np.float64(0.5),
        "meta": {"CLASSES": ("a", "b")},
    }
    torch.save(
        {"state_dict": {"module.rpn_head.rpn_conv.weight": torch.ones(1)}} | extras,
        tmp_path / "a.pth",
    )
    checkpoint = read_checkpoint(tmp_path / "a.pth")
    assert list(checkpoint.tensors) == ["proposal_generator.rpn_head.conv.weight"]
    assert checkpoint.classes == ["a", "b"]


def test_loading_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"model": MakesAFolder()}, tmp_path / "a.pth")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"model": MakesAFolder()}, protocol=2))
    for name in ("a.pth", "a.pkl"):
        with pytest.raises(UserError, match="could run code"):
            read_checkpoint(tmp_path / name)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors"])
@pytest.mark.parametrize("contents", [b"", b"<html>not found</html>", b"PK\x03\x04 cut short"])
def test_damaged_files_are_named(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(UserError, match=name):
        read_checkpoint(tmp_path / name)
