"""Box and mask AP."""

import logging
from collections.abc import Sequence
from typing import Any

from detectron2.structures import Instances

from imfa.data import Dataset
from imfa.data.subsets import instance_counts, listed, most_objects, of_classes
from imfa.errors import UserError, some
from imfa.evaluation.coco import Detection, Metrics, average_precision
from imfa.modeling.classes import ClassTable, class_names
from imfa.results import coco_results

logger = logging.getLogger(__name__)


class DetectionEvaluator:
    """Matches the model's classes with the data set's by name.

    Args:
        max_detections: counted for each image and class. COCO's figures use 100.
        novel: classes whose mean is reported as "AP-novel", and the others' as "AP-base".
    """

    results_file = "coco_instances_results.json"

    def __init__(
        self,
        dataset: Dataset,
        classes: ClassTable,
        max_detections: int = 100,
        novel: Sequence[str] | None = None,
    ) -> None:
        self.dataset, self.names, self.max_detections = (
            dataset,
            class_names(classes),
            max_detections,
        )
        self.groups = {}
        if novel is not None:
            novel = of_classes(dataset, listed(novel)).classes
            self.groups = {
                "novel": novel,
                "base": [n for n in dataset.categories if n not in novel],
            }
        if not set(self.names) & set(dataset.categories):
            raise UserError(
                f"the model's classes ({some(self.names)}) share no name with those of"
                f" {dataset.source} ({some(list(dataset.categories))}). Spell them alike"
            )
        if unknown := [name for name in instance_counts(dataset.records) if name not in self.names]:
            logger.warning(f"The model has no class for {some(unknown)}, which will score 0")
        if (most := most_objects(dataset.records)) > max_detections:
            logger.warning(
                f"An image of {dataset.source} has {most} objects, but only {max_detections}"
                " detections count; raise data.max_detections"
            )

    def encode(self, sample: dict[str, Any], found: Instances) -> list[Detection]:
        categories = self.dataset.categories
        return [
            entry | {"category_id": categories[name]}
            for entry in coco_results(found, sample["image_id"])
            if (name := self.names[entry["category_id"]]) in categories
        ]

    def evaluate(self, detections: list[Detection]) -> tuple[list[Detection], dict[str, Metrics]]:
        notes = (note for record in self.dataset.records for note in record["annotations"])
        tasks = ["bbox", "segm"] if "segmentation" in next(notes, {}) else ["bbox"]
        return detections, {
            task: average_precision(
                self.dataset, detections, task, self.max_detections, self.groups
            )
            for task in tasks
        }
