"""Speed up a trained imTED by dropping background RoIs early, within a budget of AP."""

import argparse
from pathlib import Path

from imfa.cli.options import add_config_arguments, trained_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="DIR", help="for the new config and weights")
    add("--budget", type=float, default=0.3, help="box AP that data.val may lose; default: 0.3")
    add("--after", type=int, default=1, help="decoder blocks that all RoIs pass; default: 1")
    add("--images", type=int, default=200, help="the most to use of each split; default: 200")


def run(options: argparse.Namespace) -> None:
    from imfa.engine.progress import start_logging
    from imfa.rejection import fit_rejection

    config, checkpoint = trained_config(options.config_file, options.overrides)
    start_logging(stamped=False)
    fit_rejection(config, checkpoint, options.output, options.budget, options.after, options.images)
