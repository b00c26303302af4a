"""Detect objects in pictures and videos, with the weights in train.init_checkpoint."""

import argparse
from pathlib import Path

from imfa.cli.options import add_config_arguments, take_overrides, trained_config
from imfa.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--input", nargs="+", required=True, metavar="PATH", help="pictures, videos or folders"
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--threshold", type=float, default=0.5, help="the lowest score to keep")
    parser.add_argument("--sampling", action="store_true", help="also draw IMFA's keypoints")
    parser.add_argument(
        "--font", type=Path, metavar="FILE", help="for class names, as .ttf or .otf"
    )
    parser.add_argument(
        "--detector",
        default="coco",
        metavar="F",
        help="finds a pose model's people: a run's config.yaml, `coco` for the COCO-trained DETR"
        " (the default), or `none` where each picture is one person",
    )


def run(options: argparse.Namespace) -> None:
    from imfa.drawing import load_font
    from imfa.engine.annotator import Annotator, find_inputs
    from imfa.engine.predictor import Predictor

    inputs = find_inputs(take_overrides(options), options.output)
    load_font(options.font, 10)
    config, checkpoint = trained_config(options.config_file, options.overrides)
    detector = None if options.detector.lower() == "none" else options.detector
    if detector not in (None, "coco"):
        place = [f"train.device={config.train.device}"]
        detector = Predictor(*trained_config(options.detector, place))
    predictor = Predictor(config, checkpoint, threshold=options.threshold, detector=detector)
    annotator = Annotator(predictor, options.output, options.font, options.sampling)
    annotator(inputs)
    if annotator.failures:
        raise UserError(f"{annotator.failures} of {len(inputs)} files could not be read")
    print(f"The drawings and detections of {len(inputs)} files are in {options.output}")
