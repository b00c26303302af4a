"""Write a detector as ONNX, and check the file against PyTorch with onnxruntime."""

import argparse
import importlib.util
from pathlib import Path

from imfa.cli.options import add_config_arguments, take_overrides, trained_config
from imfa.errors import UserError

PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--output", type=Path, metavar="FILE", help="default: model.onnx in train.output_dir")
    add("--size", type=int, nargs=2, metavar=("H", "W"), help="fixes the input; default: any size")
    add(
        "--input",
        nargs="+",
        default=[],
        metavar="PICTURE",
        help="to check it on; default: some of data.val, or else drawn shapes",
    )


def run(options: argparse.Namespace) -> None:
    if missing := [name for name in PACKAGES if importlib.util.find_spec(name) is None]:
        raise UserError(f"exporting needs more packages: pip install {' '.join(missing)}")
    from imfa.engine.progress import start_logging
    from imfa.export.files import export

    pictures = take_overrides(options)
    config, checkpoint = trained_config(options.config_file, options.overrides)
    start_logging(stamped=False)
    output = options.output or Path(config.train.output_dir).expanduser() / "model.onnx"
    export(config, checkpoint, output, options.size, pictures)
