"""Arguments that several commands take."""

import argparse
from collections.abc import Sequence
from pathlib import Path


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
