"""Single-object localisation: one prediction for each image of one object."""

from typing import Any

from detectron2.structures import Instances
from pycocotools import mask as rle

from imfa.evaluation.coco import Detection, Metrics
from imfa.evaluation.detection import DetectionEvaluator
from imfa.results import coco_results


class LocalisationEvaluator(DetectionEvaluator):
    """Adds mAP at IoU 0.5, CorLoc (the box reaches IoU 0.5, whatever its class) and accuracy."""

    def encode(self, sample: dict[str, Any], found: Instances) -> list[Detection]:
        """A box of a class that the data set lacks still counts for CorLoc."""
        (entry,) = coco_results(found, sample["image_id"])
        return [
            entry | {"category_id": self.dataset.categories.get(self.names[entry["category_id"]])}
        ]

    def evaluate(self, detections: list[Detection]) -> tuple[list[Detection], dict[str, Metrics]]:
        known, results = super().evaluate([d for d in detections if d["category_id"] is not None])
        truths = {record["image_id"]: record["annotations"][0] for record in self.dataset.records}
        located = named = 0
        for found in detections:
            truth = truths[found["image_id"]]
            located += bool(rle.iou([found["bbox"]], [truth["bbox"]], [0])[0][0] >= 0.5)
            named += found["category_id"] == self.dataset.categories[truth["category"]]
        results["localisation"] = {
            "mAP": results["bbox"]["AP50"],
            "CorLoc": 100 * located / len(truths),
            "accuracy": 100 * named / len(truths),
        }
        return known, results
