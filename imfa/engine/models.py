"""From a config and a checkpoint to a model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from omegaconf import DictConfig, OmegaConf

from imfa.checkpoints import Checkpoint, load_whole, read_checkpoint, start_from
from imfa.checkpoints.fitting import within
from imfa.config import build, load_config, set_classes
from imfa.devices import choose_device
from imfa.errors import UserError, nearest
from imfa.modeling import Model
from imfa.modeling.classes import class_names


def load_model(
    config: str | Path | DictConfig,
    checkpoint: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> Model:
    """A model in evaluation mode, on `train.device`: by default a GPU if there is one.

    Args:
        config: a path, a run's config.yaml, or a shipped config's name.
        checkpoint: a path or hf://owner/name. With None the weights are random, and nothing is
            downloaded.
        overrides: key=value strings.
    """
    settings = load_config(config, overrides)
    device = choose_device(settings.train.device)
    if checkpoint is None:
        model = build(settings.model)
    else:
        model = trained_model(settings, read_checkpoint(checkpoint))
    return compiled(model.to(device).eval(), settings.train.compile)


def compiled(model: Model, setting: bool | str | None) -> Model:
    """As `train.compile` asks, in place."""
    if setting:
        modes = list(torch._inductor.list_mode_options())
        if setting is not True and setting not in modes:
            raise UserError(f"train.compile must be True or one of {modes}, got {setting!r}")
        model.compile(mode=None if setting is True else setting)
    return model


def trained_model(config: DictConfig, checkpoint: Checkpoint) -> Model:
    """Also gives the config the checkpoint's classes."""
    if checkpoint.classes is not None:
        set_classes(config, checkpoint.classes)
    model = build(config.model)
    load_whole(model, checkpoint)
    return model


def starting_model(config: DictConfig, classes: Sequence[str]) -> Model:
    """The model at the start of training on these classes. Also gives them to the config."""
    if OmegaConf.is_missing(config.train, "init_checkpoint"):
        raise UserError(
            "this config starts from an MAE of its size with its decoder, and none is published."
            " Give yours as train.init_checkpoint, or train.init_checkpoint=None for random weights"
        )
    source = config.train.init_checkpoint
    checkpoint = read_checkpoint(source) if source else None
    configured = list(config.model.classes)
    before = (checkpoint and checkpoint.classes) or configured
    # An existing table keeps its order and its unnamed slots.
    tables = (table for table in (before, configured) if set(class_names(table)) == set(classes))
    set_classes(config, next(tables, classes))
    torch.manual_seed(config.train.seed)
    model = build(config.model)
    if checkpoint is None:
        model.start_without_checkpoint()
    else:
        start_from(model, checkpoint, before, _modules(model, config.train.fresh))
    return model


def freeze(model: Model, names: Sequence[str]) -> None:
    """No gradient is computed for these modules. They stay in training mode."""
    frozen = _modules(model, names)
    for name, parameter in model.named_parameters():
        if within(name, frozen):
            parameter.requires_grad_(False)


def _modules(model: Model, names: Sequence[str]) -> list[str]:
    known = [*dict(model.named_modules()), *model.state_dict()]
    for name in names:
        if name not in known:
            raise UserError(f"the model has no part {name}; the nearest is {nearest(name, known)}")
    return list(names)
