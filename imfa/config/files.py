"""Configs as files, and the objects that they describe."""

import copy
import importlib.resources
import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import LazyConfig, instantiate
from detectron2.utils.registry import _convert_target_to_string
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from imfa.config.overrides import apply_override
from imfa.configs.common.train import train as TRAIN_DEFAULTS
from imfa.errors import UserError, nearest
from imfa.files import replacing

# iopath 0.1.9 trips over its own telemetry when Detectron2 opens a config, and logs a traceback.
logging.getLogger("iopath").setLevel(logging.CRITICAL)


def shipped_configs() -> dict[str, Path]:
    root = Path(str(importlib.resources.files("imfa.configs")))
    paths = sorted(path for path in root.glob("*/[!_]*.py") if path.parent.name != "common")
    return {path.stem: path for path in paths}


def load_config(source: str | Path | DictConfig, overrides: Sequence[str] = ()) -> DictConfig:
    """`source` is a config's path, a run's config.yaml, a shipped config's name, or a config.

    Configs are programs: load only those you trust.
    """
    if isinstance(overrides, str):
        raise TypeError(f"overrides must be a list of key=value strings, such as [{overrides!r}]")
    config = copy.deepcopy(source) if isinstance(source, DictConfig) else _read(Path(source))
    for override in overrides:
        apply_override(config, override)
    return config


def _read(path: Path) -> DictConfig:
    if not path.is_file():
        shipped = shipped_configs()
        if str(path) not in shipped:
            raise UserError(
                f"{path} is neither a file nor a shipped config;"
                f" the nearest of those is {nearest(path.stem, shipped)}"
            )
        path = shipped[str(path)]
    try:
        if path.suffix == ".py":
            config = LazyConfig.load(str(path))
        else:
            config = OmegaConf.create(
                yaml.safe_load(path.read_bytes()), flags={"allow_objects": True}
            )
    except (
        SyntaxError,
        ImportError,
        AssertionError,
        yaml.YAMLError,
        OmegaConfBaseException,
    ) as error:
        raise UserError(f"cannot load the config {path}: {error.__cause__ or error}") from None
    if not isinstance(config, DictConfig) or "model" not in config:
        raise UserError(f"{path} is not an imfa config: it has no `model`")
    return _completed(config)


def _completed(config: DictConfig) -> DictConfig:
    """A saved config has the settings of the version that wrote it. Others take their defaults."""
    for section, defaults in {"train": TRAIN_DEFAULTS, "data": {"exif": True}}.items():
        for key in sorted(defaults.keys() - config.setdefault(section, {}).keys()):
            config[section][key] = copy.deepcopy(defaults[key])
    return config


def _plain(config: DictConfig) -> Any:
    """With no Python objects: each target becomes its importable name."""
    return json.loads(json.dumps(OmegaConf.to_container(config), default=_importable_name))


def changed_keys(first: DictConfig, second: DictConfig) -> list[str]:
    def walk(a: Any, b: Any, path: list[str]) -> Iterator[str]:
        if isinstance(a, dict) and isinstance(b, dict):
            for key in a | b:
                yield from walk(a.get(key), b.get(key), [*path, key])
        elif a != b:
            yield ".".join(path)

    return list(walk(_plain(first), _plain(second), []))


def save_config(config: DictConfig, path: Path) -> None:
    plain = _plain(config)
    with replacing(path) as file:
        yaml.safe_dump(
            plain,
            file,
            encoding="utf-8",
            allow_unicode=True,
            sort_keys=False,
            default_flow_style=None,
        )


def _importable_name(target: Any) -> str:
    if not hasattr(target, "__qualname__"):
        raise UserError(f"the config holds the object {target!r}; describe it with a LazyCall")
    return _convert_target_to_string(target)


def set_classes(config: DictConfig, classes: Sequence[str | None]) -> None:
    """Names are text, so anything that OmegaConf would take for an interpolation is escaped."""
    config.model.classes = [name and re.sub(r"(\\*)\$\{", r"\1\1\\${", name) for name in classes]


def build(node: Any, **arguments: Any) -> Any:
    """Instantiates a part of a config, with further arguments for its target."""
    if node is None:
        return None
    try:
        plain: Any = OmegaConf.to_container(node, resolve=True)
        return instantiate(plain | arguments if arguments else plain)
    except UserError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        ImportError,
        AssertionError,
        OmegaConfBaseException,
    ) as error:
        raise UserError(f"cannot build `{node._get_full_key(None)}`: {error}") from error
