import pytest
import torch

import imfa
from imfa.checkpoints import write_checkpoint
from imfa.config import build, load_config
from imfa.data.images import read_image
from imfa.errors import UserError
from tests import helpers
from tests.parity import seeded

HOSTS = ["detr_r50", "conditional_detr_r50", "dab_detr_r50"]


def pair(host, tmp_path):
    """A small detector with random weights, and its retrofit."""
    small = [*helpers.shrinking(host), "train.device=cpu", "dims.dropout=0"]
    plain = imfa.load_model(host, None, small)
    with torch.no_grad():
        plain.transformer.decoder.box_head.last.weight.normal_(0, 0.1)
    write_checkpoint(tmp_path / "plain.pth", plain, {})
    config = load_config(f"{host}_retrofit", small)
    return plain, imfa.load_model(config, tmp_path / "plain.pth"), config


@pytest.mark.parametrize("host", HOSTS)
@torch.no_grad()
def test_it_starts_with_its_hosts_outputs(host, path, tmp_path):
    plain, retrofit, _ = pair(host, tmp_path)
    images = plain.batcher([seeded.image(96, 130, 0), seeded.image(70, 100, 1)])
    for ours, theirs in zip(retrofit.stages(images), plain.stages(images), strict=True):
        torch.testing.assert_close(ours.prediction, theirs.prediction, atol=1e-6, rtol=0)


@torch.no_grad()
def test_it_starts_with_the_real_detrs_outputs(hub, real_data):
    image = torch.from_numpy(read_image(real_data / "coco_mini/val2017/000000555705.jpg"))
    names, source = ("detr_r50", "detr_r50_retrofit"), "hf://facebook/detr-resnet-50"
    models = [imfa.load_model(name, source) for name in names]
    plain, ours = (m.stages(m.batcher([image.permute(2, 0, 1)]))[-1].prediction for m in models)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)


def test_the_sampler_learns_what_the_rest_cannot_see(tmp_path):
    """With C5 blanked, only the keypoints can tell two pictures, and so their boxes, apart."""
    _, model, config = pair("detr_r50", tmp_path)
    refiner = model.transformer.refiner
    model.requires_grad_(False).train().projection.weight.zero_()
    for name, buffer in model.backbone.named_buffers():
        if name.endswith("bn3.weight"):  # timm starts these at zero
            buffer.fill_(1)
    refiner.requires_grad_(True)
    start = {name: value.clone() for name, value in refiner.sampler.named_parameters()}
    optimizer = build(config.optimizer, model=model, lr=1e-3, weight_decay=0.0)
    batch = [helpers.sample(64, 64, 2) for _ in range(2)]
    batch[1]["image"] //= 4
    swapped = [a | {"image": b["image"]} for a, b in zip(batch, batch[::-1], strict=True)]

    def loss(inputs):
        return sum(model(inputs).values())

    first = loss(batch).item()
    assert loss(swapped).item() == pytest.approx(first)
    for _ in range(80):
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()
    assert loss(batch) < 0.7 * min(first, loss(swapped))
    for name, value in refiner.sampler.named_parameters():
        assert (value - start[name]).abs().max() > 1e-3, name


def test_a_partly_missing_refiner_is_refused(tmp_path):
    _, model, config = pair("detr_r50", tmp_path)
    del model.transformer.refiner.gate
    write_checkpoint(tmp_path / "part.pth", model, {})
    with pytest.raises(UserError, match="lacks transformer.refiner.gate"):
        imfa.load_model(config, tmp_path / "part.pth")
