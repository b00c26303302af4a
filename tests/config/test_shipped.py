"""Every shipped config is found by itself and gets these tests."""

from pathlib import Path

import pytest
import torch
from detectron2.utils.events import EventStorage

import imfa
from imfa.checkpoints import write_checkpoint
from imfa.config import build, load_config, save_config, shipped_configs
from imfa.engine.models import freeze
from imfa.modeling import Locator, Prtr
from tests import helpers

every_config = pytest.mark.parametrize("name", shipped_configs())


@every_config
def test_builds_at_full_size_from_its_saved_form(name, tmp_path):
    save_config(load_config(name), tmp_path / "config.yaml")
    assert "!!python" not in (tmp_path / "config.yaml").read_text()
    config = load_config(tmp_path / "config.yaml")
    with torch.device("meta"):
        model = build(config.model)
    freeze(model, config.train.freeze)
    groups = build(config.optimizer, model=model).param_groups
    trained = [p for p in model.parameters() if p.requires_grad]
    assert sum(len(group["params"]) for group in groups) == len(trained)
    assert build(config.lr_multiplier)(600, 10000) == 1
    for loader in (config.dataloader.train, config.dataloader.test):
        assert callable(build(loader.mapper))


@every_config
def test_shrunk_it_trains_and_survives_saving(name, device, tmp_path):
    config = load_config(name, [*helpers.shrinking(name), f"train.device={device}"])
    model = imfa.load_model(config).train()
    freeze(model, config.train.freeze)
    optimizer = build(config.optimizer, model=model)

    def batch(objects):
        if isinstance(model, Prtr):
            return [helpers.person(64, 48, objects > 0) for _ in range(2)]
        sizes = [(224, 224)] * 2 if isinstance(model, Locator) else [(70, 97), (64, 65)]
        return [
            helpers.sample(*size, count) for size, count in zip(sizes, (objects, 0), strict=True)
        ]

    for objects, half in [(3, False), (0, False), (3, True)]:
        optimizer.zero_grad()
        with EventStorage(), torch.autocast(device, torch.bfloat16, enabled=half):
            losses = model(batch(objects))
        assert all(loss.dtype == torch.float32 for loss in losses.values())
        sum(losses.values()).backward()
        for key, parameter in model.named_parameters():
            if parameter.requires_grad:
                assert parameter.grad is not None and parameter.grad.isfinite().all(), key
        optimizer.step()

    save_config(config, tmp_path / "config.yaml")
    write_checkpoint(tmp_path / "model.pth", model, {})
    reloaded = imfa.load_model(tmp_path / "config.yaml", tmp_path / "model.pth")
    inputs = batch(1)
    with torch.no_grad():
        before, after = (
            net.eval()(inputs)[0]["instances"].get_fields() for net in (model, reloaded)
        )
    assert before and before.keys() == after.keys()
    for field in before:
        torch.testing.assert_close(
            *(getattr(x[field], "tensor", x[field]) for x in (before, after))
        )


def test_the_docs_list_every_paper_config():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    assert [name for name in shipped_configs() if f"`{name}`" not in page] == []
