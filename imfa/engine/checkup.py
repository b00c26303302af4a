"""What `imfa check-data` does. The reader reports whatever it can leave out by itself."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from omegaconf import DictConfig
from pycocotools import mask as rle
from tabulate import tabulate

from imfa.data import Dataset
from imfa.data.coco import Record, mask_of
from imfa.data.images import read_image
from imfa.data.subsets import instance_counts, most_objects, objects
from imfa.drawing import draw_detections
from imfa.engine.datasets import load_split
from imfa.errors import UserError, some

logger = logging.getLogger(__name__)


def check_data(
    config: DictConfig, splits: Sequence[str], output: Path, samples: int, font: Path | None
) -> int:
    """Decodes every image, and returns the number of faults that would stop a run."""
    datasets, faults = {}, 0
    for split in splits:
        found: Sequence[str]
        try:
            datasets[split] = load_split(config, split, decode=True, skip_unusable=True)
            found = datasets[split].unusable
        except UserError as error:
            found = [str(error)]
        faults += len(found)
        for fault in found:
            logger.error(f"FAULT in {split}: {fault}")
    if datasets:
        logger.info(f"\n{_counts(datasets)}\n\n{_sizes(datasets)}\n")
    for split, dataset in datasets.items():
        most = most_objects(dataset.records)
        if not most:
            logger.error(f"FAULT in {split}: it has no objects, other than crowds")
            faults += 1
        if most > config.data.get("max_detections", most):
            logger.warning(f"An image of {split} has {most} objects; raise data.max_detections")
        if samples > 0:
            _draw(dataset, split, output, samples, font)
    if len(datasets) == 2:
        train, val = datasets.values()
        if set(train.categories).isdisjoint(val.categories):
            logger.error("FAULT: train and val share no class name; spell them alike")
            faults += 1
        _compare(train, val)
    if datasets and samples > 0:
        logger.info(f"Samples are drawn in {output}. See that the labels fit them")
    return faults


def _counts(datasets: dict[str, Dataset]) -> str:
    counts = [instance_counts(dataset.records) for dataset in datasets.values()]
    names = dict.fromkeys(name for dataset in datasets.values() for name in dataset.categories)
    rows = [[name, *(count[name] for count in counts)] for name in names]
    return tabulate(rows, ["objects of", *datasets], disable_numparse=[0])


def _sizes(datasets: dict[str, Dataset]) -> str:
    rows = []
    for split, dataset in datasets.items():
        records = dataset.records
        boxes = [note["bbox"] for record in records for note in objects(record)]
        measures = {
            "image width": [record["width"] for record in records],
            "image height": [record["height"] for record in records],
            "objects in an image": [len(objects(record)) for record in records],
            "box side, in pixels": [(box[2] * box[3]) ** 0.5 for box in boxes],
        }
        for name, values in measures.items():
            if values:
                rows.append([f"{split}: {name}", *np.percentile(values, [0, 50, 100])])
    return tabulate(rows, ["", "least", "median", "most"], floatfmt=".0f")


def _compare(train: Dataset, val: Dataset) -> None:
    trained = instance_counts(train.records)
    if unknown := [name for name in instance_counts(val.records) if name not in trained]:
        logger.warning(f"Only val has objects of {some(unknown)}, which will score 0")
    files = [{record["file_name"] for record in dataset.records} for dataset in (train, val)]
    if shared := sorted(files[0] & files[1]):
        logger.warning(
            f"{len(shared)} images are in both splits, which flatters AP: {some(shared)}"
        )


def _draw(dataset: Dataset, split: str, output: Path, samples: int, font: Path | None) -> None:
    """Images that EXIF turns come first, as their labels are the likeliest to be off."""
    output.mkdir(parents=True, exist_ok=True)
    records = random.Random(0).sample(dataset.records, len(dataset.records))
    records.sort(key=lambda record: (not record["oriented"], not objects(record)))
    names = list(dataset.categories)
    for record in records[:samples]:
        pixels = read_image(record["file_name"], record["exif"])
        picture = draw_detections(pixels, _labels(record, names), names, dataset.joints, font)
        picture.save(output / f"{split}-{Path(record['file_name']).stem}.jpg", quality=90)


def _labels(record: Record, names: list[str]) -> Instances:
    notes = objects(record)
    corners = torch.tensor([note["bbox"] for note in notes]).view(-1, 2, 2).cumsum(1).flatten(1)
    labels = Instances((record["height"], record["width"]), pred_boxes=Boxes(corners))
    labels.pred_classes = torch.tensor([names.index(note["category"]) for note in notes])
    if notes and "segmentation" in notes[0]:
        masks = rle.decode([mask_of(note, record) for note in notes])
        labels.pred_masks = torch.from_numpy(masks).permute(2, 0, 1)
    if notes and "keypoints" in notes[0]:
        labels.pred_keypoints = torch.tensor([n["keypoints"] for n in notes]).view(
            len(notes), -1, 3
        )
    return labels
