"""Checkpoints that transformers saved load into our models, which then agree with its own."""

import pytest
import torch
import transformers

import imfa
from imfa.config import load_config
from imfa.engine.models import starting_model
from imfa.modeling import COCO_CLASSES
from imfa.modeling.imted.position import sine_table
from tests.parity import seeded


@pytest.mark.parametrize(
    ("name", "family", "options"),
    [
        ("detr_r50", "Detr", {}),
        ("detr_r50_dc5", "Detr", {"dilation": True}),
        ("conditional_detr_r50", "ConditionalDetr", {}),
        ("dab_detr_r50", "DabDetr", {}),
    ],
)
@torch.no_grad()
def test_random_detectors(name, family, options, tmp_path):
    config = getattr(transformers, f"{family}Config")(
        encoder_layers=2, decoder_layers=2, num_labels=91, **options
    )
    theirs = getattr(transformers, f"{family}ForObjectDetection")(config).eval()
    for key, tensor in theirs.state_dict().items():
        fan_in = tensor[0].numel() if tensor.ndim > 1 and "embeddings" not in key else 1
        scales = tensor.ndim == 1 and key.endswith(("weight", "running_var"))
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1) if scales else tensor.normal_(
                0, (2 / fan_in) ** 0.5 if tensor.ndim > 1 else 0.1
            )
    theirs.save_pretrained(tmp_path)
    ours = imfa.load_model(name, tmp_path, ["dims.depth=2", "train.device=cpu"])

    images = ours.batcher([seeded.image(96, 130, 0), seeded.image(70, 100, 1)])
    mask = torch.ones(2, 96, 130, dtype=torch.int64)
    mask[1, 70:] = mask[1, :, 100:] = 0
    expected, found = theirs(images.tensor, mask), ours.stages(images)[-1].prediction
    assert expected.logits.std(1).mean() > 0.01  # the queries differ, so the test can fail
    torch.testing.assert_close(found.logits, expected.logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(found.coords, expected.pred_boxes, atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_real_mae(hub):
    theirs = transformers.ViTMAEForPreTraining.from_pretrained(
        "facebook/vit-mae-base", layer_norm_eps=1e-6, mask_ratio=0.0
    ).eval()
    ours = starting_model(load_config("imted_faster_rcnn_vit_base"), COCO_CLASSES).eval()
    encoder, heads = ours.backbone.encoder, ours.roi_heads
    pixels = ours.batcher([seeded.image(224, 224, 0)]).tensor
    expected = theirs.vit(pixels, noise=torch.arange(196.0)[None]).last_hidden_state[:, 1:]
    tokens = heads.box_pooler.norm(encoder(pixels, [11])[11].flatten(2).transpose(1, 2))
    torch.testing.assert_close(tokens, expected, atol=1e-3, rtol=0)

    decoder = theirs.decoder
    x = decoder.decoder_embed(expected) + decoder.decoder_pos_embed[:, 1:]
    for layer in decoder.decoder_layers:
        x = layer(x)
    heads.box_head.side = 14
    torch.testing.assert_close(
        heads.box_head(tokens), heads.box_head.norm(x.mean(1)), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(sine_table(512), heads.box_head.pos_embed, atol=1e-5, rtol=0)


def test_the_real_detr_finds_what_is_labelled(hub, real_data):
    predictor = imfa.Predictor("detr_r50", "hf://facebook/detr-resnet-50")
    found = predictor(real_data / "coco_mini" / "val2017" / "000000555705.jpg")
    assert len(predictor.class_names) == 80
    assert [predictor.class_names[i] for i in found.pred_classes[:2]] == [
        "cat",
        "cat",
    ]


def test_timms_resnet_arrives_by_name_and_as_a_checkpoint(hub):
    by_name, as_checkpoint = (
        starting_model(load_config("dab_detr_r50", overrides), ["cat"]).backbone.state_dict()
        for overrides in ([], ["train.init_checkpoint=hf://timm/resnet50.tv_in1k"])
    )
    torch.testing.assert_close(by_name, as_checkpoint)
    assert by_name["body.bn1.running_var"].std() > 0.1
