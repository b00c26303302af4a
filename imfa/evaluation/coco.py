"""COCO's average precision, by pycocotools, on data sets in memory."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from detectron2.structures import Instances
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from imfa.data import Dataset

Detection = dict[str, Any]  # an entry of a COCO results file, with the data set's own ids
Metrics = dict[str, float | None]  # percentages; None where there is nothing to measure


class Evaluator(Protocol):
    results_file: str

    def encode(self, sample: dict[str, Any], found: Instances) -> list[Detection]:
        """One input's detections."""

    def evaluate(self, detections: list[Detection]) -> tuple[list[Detection], dict[str, Metrics]]:
        """From all inputs' detections to those that count, and the metrics of each task."""


def _index(dataset: Dataset, entries: Sequence[tuple[int, str, dict[str, Any]]]) -> COCO:
    """Renumbers everything from 1: pycocotools misreads an id of 0, and cannot sort mixed ones."""
    numbers = {name: number for number, name in enumerate(dataset.categories, 1)}
    coco = COCO()
    coco.dataset = {
        "images": [
            {"id": number, "height": record["height"], "width": record["width"]}
            for number, record in enumerate(dataset.records, 1)
        ],
        "categories": [{"id": number} for number in numbers.values()],
        "annotations": [
            note | {"id": number, "image_id": image, "category_id": numbers[name]}
            for number, (image, name, note) in enumerate(entries, 1)
        ],
    }
    coco.createIndex()
    return coco


def _area(detection: Detection, task: str) -> float:
    if task == "segm":
        return float(rle.area(detection["segmentation"]))
    if task == "keypoints":
        return float(np.ptp(np.reshape(detection["keypoints"], (-1, 3))[:, :2], axis=0).prod())
    return detection["bbox"][2] * detection["bbox"][3]


def average_precision(
    dataset: Dataset,
    detections: Sequence[Detection],
    task: str,
    max_detections: int,
    groups: Mapping[str, Sequence[str]] | None = None,
    sigmas: Sequence[float] | None = None,
) -> Metrics:
    """AP overall, at each threshold ("AP50"), by size ("APs"), and by class or group ("AP-cat")."""
    images = {record["image_id"]: number for number, record in enumerate(dataset.records, 1)}
    names = {id_: name for name, id_ in dataset.categories.items()}
    truths = [
        (number, note["category"], note)
        for number, record in enumerate(dataset.records, 1)
        for note in record["annotations"]
    ]
    found = [
        (
            images[entry["image_id"]],
            names[entry["category_id"]],
            entry | {"area": _area(entry, task)},
        )
        for entry in detections
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_index(dataset, truths), _index(dataset, found), task)
        settings = evaluation.params
        settings.maxDets, settings.kpt_oks_sigmas = [max_detections], np.array(sigmas)
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0]  # [threshold, recall, class, size]

    def mean(values: np.ndarray) -> float | None:
        return 100 * float(values[values >= 0].mean()) if (values >= 0).any() else None

    metrics = {"AP": mean(precision[..., 0])}
    for index, threshold in enumerate(settings.iouThrs):
        metrics[f"AP{100 * threshold:.0f}"] = mean(precision[index, ..., 0])
    for index, size in enumerate(settings.areaRngLbl[1:], 1):
        metrics[f"AP{size[0]}"] = mean(precision[..., index])
    for group, members in {
        **{name: [name] for name in dataset.categories},
        **(groups or {}),
    }.items():
        metrics[f"AP-{group}"] = mean(
            precision[:, :, [name in members for name in dataset.categories], 0]
        )
    return metrics
