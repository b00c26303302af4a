"""Keypoint AP, after PRTR's scoring and suppression."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.structures import Instances
from pycocotools.cocoeval import Params

from imfa.data import Dataset
from imfa.data.pose import joints_in_image
from imfa.errors import UserError, some
from imfa.evaluation.coco import Detection, Metrics, average_precision


class PoseEvaluator:
    """
    Args:
        joint_threshold: a person's score is the box's times the mean of the joints' above this.
        oks_threshold: a person this similar to a better one is suppressed.
        sigmas: how loosely each joint is labelled, in the data set's order. COCO's by default.
    """

    results_file = "coco_keypoints_results.json"

    def __init__(
        self,
        dataset: Dataset,
        classes: Sequence[str],
        joint_threshold: float = 0.2,
        oks_threshold: float = 0.9,
        sigmas: Sequence[float] | None = None,
    ) -> None:
        if missing := [name for name in dataset.joints if name not in classes]:
            raise UserError(f"the model lacks the joints {some(missing)} of {dataset.source}")
        self.sigmas = list(Params("keypoints").kpt_oks_sigmas if sigmas is None else sigmas)
        if len(self.sigmas) != len(dataset.joints):
            raise UserError(f"dataloader.evaluator.sigmas must list {len(dataset.joints)} numbers")
        self.dataset, self.order = dataset, [classes.index(name) for name in dataset.joints]
        self.joint_threshold, self.oks_threshold = joint_threshold, oks_threshold

    def encode(self, sample: dict[str, Any], found: Instances) -> list[Detection]:
        joints = joints_in_image(sample, found)[self.order]
        confident = joints[joints[:, 2] > self.joint_threshold, 2]
        return [
            {
                "image_id": sample["image_id"],
                "category_id": next(iter(self.dataset.categories.values())),
                "keypoints": joints.ravel().tolist(),
                "score": sample["score"] * float(confident.mean()) if len(confident) else 0.0,
                "area": float(sample["area"]),
            }
        ]

    def similarity(self, a: Detection, b: Detection) -> float:
        """OKS over all joints, at the scale of the two crops' mean area."""
        offsets = np.subtract(a["keypoints"], b["keypoints"]).reshape(-1, 3)[:, :2]
        spread = (2 * np.array(self.sigmas)) ** 2 * (a["area"] + b["area"])
        return float(np.exp(-np.square(offsets).sum(1) / spread).mean())

    def evaluate(self, detections: list[Detection]) -> tuple[list[Detection], dict[str, Metrics]]:
        by_image: dict[Any, list[Detection]] = defaultdict(list)
        for person in sorted(detections, key=lambda person: -person["score"]):
            better = by_image[person["image_id"]]
            if all(self.similarity(person, other) <= self.oks_threshold for other in better):
                better.append(person)
        kept = [person for people in by_image.values() for person in people]
        metrics = average_precision(self.dataset, kept, "keypoints", 20, sigmas=self.sigmas)
        return kept, {"keypoints": metrics}
