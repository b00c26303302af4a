"""COCO's average precision, by pycocotools, on data sets in memory."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from detectron2.evaluation.fast_eval_api import COCOeval_opt
from detectron2.structures import Instances
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import Params

from imfa.data import Dataset

Detection = dict[str, Any]  # an entry of a COCO results file, with the data set's own ids
Entries = list[
    tuple[int, dict[str, Any]]
]  # annotations or detections, each with its image's number
Metrics = dict[str, float | None]  # percentages; None where there is nothing to measure


class Evaluator(Protocol):
    results_file: str

    def encode(self, sample: dict[str, Any], found: Instances) -> list[Detection]:
        """One input's detections."""

    def evaluate(self, detections: list[Detection]) -> tuple[list[Detection], dict[str, Metrics]]:
        """From all inputs' detections to those that count, and the metrics of each task."""


def _index(dataset: Dataset, entries: Entries) -> COCO:
    """Renumbers everything from 1: pycocotools misreads an id of 0, and cannot sort mixed ones."""
    coco = COCO()
    coco.dataset = {
        "images": [dataset.records[image - 1] | {"id": image} for image in {i for i, _ in entries}],
        "categories": [{"id": 1}],
        "annotations": [
            note | {"id": number, "image_id": image, "category_id": 1}
            for number, (image, note) in enumerate(entries, 1)
        ],
    }
    coco.createIndex()
    return coco


def _precision(dataset: Dataset, truths: Entries, found: Entries, settings: Params) -> np.ndarray:
    """One class's [threshold, recall, size], or -1 where nothing is labelled.

    pycocotools visits every pair of an image and a class. This gives it only those that occur.
    """
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval_opt(_index(dataset, truths), _index(dataset, found), settings.iouType)
        settings.imgIds, settings.catIds = [image for image, _ in truths + found], [1]
        evaluation.params = settings
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval["precision"][:, :, 0, :, 0]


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
    truths: dict[str, Entries] = {name: [] for name in dataset.categories}
    found: dict[str, Entries] = {name: [] for name in dataset.categories}
    for number, record in enumerate(dataset.records, 1):
        for note in record["annotations"]:
            truths[note["category"]].append((number, note))
    for entry in detections:
        sized = entry | {"area": _area(entry, task)}
        found[names[entry["category_id"]]].append((images[entry["image_id"]], sized))
    settings = Params(task)
    settings.maxDets, settings.kpt_oks_sigmas = [max_detections], np.array(sigmas)
    precision = np.full(
        (len(settings.iouThrs), len(settings.recThrs), len(truths), len(settings.areaRng)), -1.0
    )
    for index, name in enumerate(truths):
        if truths[name]:
            precision[:, :, index] = _precision(dataset, truths[name], found[name], settings)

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
