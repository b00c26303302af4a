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


def named_config(config_file: str, overrides: Sequence[str], trained: bool = False) -> Any:
    """A saved config that lies beside weights means that run, wherever it has been moved to.

    It names the weights that the run started from. With `trained`, it gets those it ended with.
    """
    from imfa.config import load_config
    from imfa.engine.folder import RunFolder

    path = Path(config_file)
    path = path / "config.yaml" if (path / "config.yaml").is_file() else path
    folder, defaults = RunFolder(str(path.parent)), []
    if path.suffix in (".yaml", ".yml") and folder.weights():
        defaults = [f"train.output_dir={folder.path}"]
        if trained and not _names_weights(overrides):
            defaults.append(f"train.init_checkpoint={folder.last_weights()}")
    return load_config(path, [*defaults, *overrides])


def _names_weights(overrides: Sequence[str]) -> bool:
    return any("init_checkpoint" in override.partition("=")[0] for override in overrides)


def trained_config(config_file: str, overrides: Sequence[str]) -> tuple[Any, str]:
    """The config, and the trained weights that it names."""
    from imfa.checkpoints import read_checkpoint
    from imfa.engine.folder import RunFolder

    config = named_config(config_file, overrides, trained=True)
    if not (source := config.train.get("init_checkpoint", None)):
        raise UserError(
            f"{config_file} names no weights: set train.init_checkpoint, or give a run's"
            " config.yaml"
        )
    # A saved config that was parted from its run would fall back on the weights it started from.
    own = RunFolder(config.train.output_dir).holds(source) or _names_weights(overrides)
    if Path(config_file).suffix in (".yaml", ".yml") and not own:
        classes = read_checkpoint(source).classes
        if classes is not None and classes != list(config.model.classes):
            raise UserError(
                f"{config_file} is for other classes than {source}, which its run started from."
                " Give the run's weights as train.init_checkpoint"
            )
    print(f"Using the weights {source}")
    return config, source


def take_overrides(options: argparse.Namespace) -> list[Path]:
    """argparse gives --input any overrides that follow it. Moves them, and returns the paths."""
    strays = [w for w in options.input if re.match(r"\+?[\w.]+=", w) and not Path(w).exists()]
    options.overrides = strays + options.overrides
    return [Path(word) for word in options.input if word not in strays]
