"""Arguments that several commands take."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from imfa.errors import UserError


def add_config_arguments(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    parser.add_argument(
        "--config-file",
        required=default is None,
        default=default,
        metavar="F",
        help="a config's path, a run's config.yaml, or a shipped config's name",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the config")


def add_size_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=int,
        nargs=2,
        metavar=("H", "W"),
        help="of the input; default: a 480x640 picture as evaluation resizes it",
    )


def with_trained_weights(config_file: str, overrides: Sequence[str]) -> list[str]:
    """A run's config.yaml names the weights it started from. To evaluate or predict with it is
    to mean those it ended with, unless the overrides say otherwise."""
    from imfa.engine.folder import RunFolder

    folder = RunFolder(str(Path(config_file).parent))
    if Path(config_file) != folder.config or not (checkpoints := folder.checkpoints()):
        return list(overrides)
    return [f"train.init_checkpoint={checkpoints[-1]}", *overrides]


def trained_config(config_file: str, overrides: Sequence[str]) -> tuple[Any, str]:
    """The config, and the trained weights that it names."""
    from imfa.config import load_config

    config = load_config(config_file, with_trained_weights(config_file, overrides))
    if not (checkpoint := config.train.get("init_checkpoint", None)):
        raise UserError(
            f"{config_file} names no weights: set train.init_checkpoint, or give a run's"
            " config.yaml"
        )
    return config, checkpoint


def take_overrides(options: argparse.Namespace) -> list[Path]:
    """argparse gives --input any overrides that follow it. Moves them, and returns the paths."""
    strays = [w for w in options.input if re.match(r"\+?[\w.]+=", w) and not Path(w).exists()]
    options.overrides = strays + options.overrides
    return [Path(word) for word in options.input if word not in strays]
