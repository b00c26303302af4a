"""Joining data sets, and the selections of imTED's few-shot, low-shot and occlusion experiments."""

import logging
import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as rle

from imfa.data.coco import Dataset, Record
from imfa.errors import UserError, nearest, some

logger = logging.getLogger(__name__)


def listed(names: str | Sequence[str]) -> list[str]:
    """One name may stand for a list of it."""
    return [names] if isinstance(names, str) else [str(name) for name in names]


def objects(record: Record) -> list[dict[str, Any]]:
    """The annotations that are not crowds."""
    return [note for note in record["annotations"] if not note["iscrowd"]]


def most_objects(records: Sequence[Record]) -> int:
    """In any one image."""
    return max(len(objects(record)) for record in records)


def instance_counts(records: Sequence[Record]) -> Counter[str]:
    return Counter(note["category"] for record in records for note in objects(record))


def merged(datasets: Sequence[Dataset]) -> Dataset:
    """An image that several files list, as FsDet's per-class files do, gets all its objects."""
    first, *others = datasets
    if not others:
        return first
    records: dict[str, Record] = {}
    categories: dict[str, Any] = {}
    for dataset in datasets:
        categories |= {
            name: id_ for name, id_ in dataset.categories.items() if name not in categories
        }
        for record in dataset.records:
            if (known := records.setdefault(record["file_name"], record)) is not record:
                known["annotations"] += [
                    n for n in record["annotations"] if n not in known["annotations"]
                ]
    # Files that were numbered apart reuse ids, and names then stand in for them.
    if len({str(id_) for id_ in categories.values()}) < len(categories):
        categories = {name: name for name in categories}
    if len({str(record["image_id"]) for record in records.values()}) < len(records):
        records = {name: record | {"image_id": name} for name, record in records.items()}
    source = f"{first.source} and {len(others)} more files"
    unusable = [fault for dataset in datasets for fault in dataset.unusable]
    return Dataset(source, list(records.values()), categories, first.joints, unusable)


def of_classes(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    for name in classes:
        if name not in dataset.categories:
            raise UserError(
                f"{dataset.source} has no class {name!r};"
                f" the nearest is {nearest(name, dataset.categories)!r}"
            )
    categories = {name: dataset.categories[name] for name in classes}
    records = [
        record | {"annotations": [n for n in record["annotations"] if n["category"] in categories]}
        for record in dataset.records
    ]
    return dataset._replace(records=records, categories=categories)


def has_single_object(record: Record) -> bool:
    return len(record["annotations"]) == len(objects(record)) == 1


def largest_overlap(record: Record) -> float:
    """The highest IoU between two of the image's objects."""
    boxes = [note["bbox"] for note in objects(record)]
    return float(np.triu(rle.iou(boxes, boxes, [0] * len(boxes)), 1).max()) if boxes else 0.0


def _shuffled(count: int, seed: int | str) -> list[int]:
    return random.Random(seed).sample(range(count), count)


def fraction_of(records: Sequence[Record], fraction: float, seed: int) -> list[Record]:
    """With one seed, a smaller fraction is a subset of a larger one."""
    if not 0 < fraction <= 1:
        raise UserError(f"fraction must be above 0 and at most 1, got {fraction}")
    chosen = _shuffled(len(records), seed)[: max(1, round(fraction * len(records)))]
    return [records[index] for index in sorted(chosen)]


def shots_of(
    records: Sequence[Record], classes: Sequence[str], shots: int, seed: int
) -> list[Record]:
    """Exactly `shots` objects of each class, or all where there are fewer.

    Like FsDet, it takes all of a class's objects in an image, from images that fit the count, and
    leaves other classes' objects there unlabelled. Only if that falls short is an image cut.
    """
    if shots < 1:
        raise UserError(f"shots must be at least 1, got {shots}")
    groups: dict[str, dict[int, list[dict[str, Any]]]] = {name: {} for name in classes}
    for index, record in enumerate(records):
        for note in objects(record):
            groups[note["category"]].setdefault(index, []).append(note)
    chosen: dict[int, list[dict[str, Any]]] = {}
    short = []
    for name, by_image in groups.items():
        images, left = list(by_image), shots
        order = [images[i] for i in _shuffled(len(images), f"{seed} {name}")]
        for may_cut in (False, True):
            for index in order:
                if left and index in by_image and (may_cut or len(by_image[index]) <= left):
                    notes = by_image.pop(index)[:left]
                    chosen.setdefault(index, []).extend(notes)
                    left -= len(notes)
        if left:
            short.append(name)
    if short:
        logger.warning(f"There are fewer than {shots} objects of {some(short)}")
    return [records[index] | {"annotations": chosen[index]} for index in sorted(chosen)]
