"""Detect objects in pictures, with the weights in train.init_checkpoint."""

import argparse
import re
import sys
from pathlib import Path

from imfa.cli.options import add_config_arguments, with_trained_weights
from imfa.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--input", nargs="+", required=True, metavar="PATH", help="files or folders"
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--threshold", type=float, default=0.5, help="the lowest score to keep")
    parser.add_argument("--sampling", action="store_true", help="also draw IMFA's keypoints")


def _pictures(inputs: list[Path], output: Path) -> dict[str, Path]:
    """The files, by a name of their own for their results."""
    from PIL import Image

    suffixes = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN
    }
    named: dict[str, Path] = {}
    for source in inputs:
        found = [source]
        if source.is_dir():
            found = sorted(path for path in source.iterdir() if path.suffix.lower() in suffixes)
        for path in found:
            if path.parent.resolve() == output.resolve():
                raise UserError(f"--output must not be the folder of the input {path}")
            name, copies = path.stem, 1
            while name in named:
                name = f"{path.stem}-{(copies := copies + 1)}"
            named[name] = path
    if not named:
        raise UserError(f"there are no pictures in {', '.join(map(str, inputs))}")
    return named


def run(options: argparse.Namespace) -> None:
    from detectron2.evaluation.coco_evaluation import instances_to_coco_json
    from tqdm import tqdm

    from imfa.config import load_config
    from imfa.data.images import read_image
    from imfa.drawing import draw_detections, draw_samples
    from imfa.engine.predictor import Predictor
    from imfa.files import write_json

    # argparse gives --input any overrides that follow it.
    strays = [w for w in options.input if re.match(r"\+?[\w.]+=", w) and not Path(w).exists()]
    config = load_config(
        options.config_file, with_trained_weights(options.config_file, strays + options.overrides)
    )
    pictures = _pictures(
        [Path(word) for word in options.input if word not in strays], options.output
    )
    if not (checkpoint := config.train.get("init_checkpoint", None)):
        raise UserError("there are no weights to predict with: set train.init_checkpoint")
    predictor = Predictor(config, checkpoint)
    options.output.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name, path in tqdm(pictures.items(), unit="picture", disable=None):
        try:
            pixels = read_image(path)
        except UserError as error:
            tqdm.write(str(error), sys.stderr)
            failures += 1
            continue
        if options.sampling:
            draw_samples(pixels, predictor.samples(pixels)).save(
                options.output / f"{name}.sampling.jpg", quality=90
            )
        found = predictor(pixels)
        found = found[found.scores >= options.threshold]
        draw_detections(pixels, found, predictor.class_names).save(
            options.output / f"{name}.jpg", quality=90
        )
        detections = instances_to_coco_json(found, None)
        for entry in detections:
            del entry["image_id"]
            entry["class"] = predictor.class_names[entry.pop("category_id")]
        write_json(options.output / f"{name}.json", {"file": str(path), "detections": detections})
    if failures:
        raise UserError(f"{failures} of {len(pictures)} pictures could not be read")
