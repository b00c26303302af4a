"""Report a data set's counts, sizes and faults, and draw samples of its labels."""

import argparse
from pathlib import Path

from imfa.cli.options import add_config_arguments, named_config
from imfa.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, default="detr_r50")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("output/check-data"),
        metavar="DIR",
        help="for the samples; default: %(default)s",
    )
    parser.add_argument("--samples", type=int, default=8, help="of each split; default: 8")
    parser.add_argument("--font", type=Path, metavar="FILE", help="for class names")


def run(options: argparse.Namespace) -> None:
    from imfa.engine.checkup import check_data
    from imfa.engine.progress import start_logging

    config = named_config(options.config_file, options.overrides)
    # Whoever names only one split's labels does not mean COCO for the other.
    named = [s for s in ("train", "val") if any(f"data.{s}." in o for o in options.overrides)]
    if options.config_file != "detr_r50" or not named:
        named = ["train", "val"]
    start_logging(stamped=False)
    if faults := check_data(config, named, options.output, options.samples, options.font):
        raise UserError(f"the data has {faults} faults that need mending; they are listed above")
