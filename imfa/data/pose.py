"""From a person's box to the crop that PRTR reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Instances, Keypoints
from PIL import Image

from imfa.data.coco import Dataset, Record
from imfa.data.images import read_image
from imfa.data.subsets import objects
from imfa.errors import UserError, some
from imfa.files import read_json
from imfa.modeling.classes import mirrored_joints

MARGIN = 1.25


class PersonMapper:
    """Crops to `size` (height, width), and gives targets too if it is given the model's `classes`.

    Args:
        boxes: a detector's results in COCO's format. By default the people are the labelled ones.
        scale, rotation: standard deviations of the augmentation, as a factor and in degrees.
        flip: the probability of mirroring.
    """

    def __init__(
        self,
        size: Sequence[int],
        classes: Sequence[str] | None = None,
        boxes: str | None = None,
        scale: float = 0.0,
        rotation: float = 0.0,
        flip: float = 0.0,
    ) -> None:
        self.height, self.width = size
        self.joints, self.boxes = classes, boxes
        self.scale, self.rotation, self.flip = scale, rotation, flip
        if flip and classes and mirrored_joints(classes) == list(range(len(classes))):
            raise UserError(
                f"the joints {some(classes)} have no left and right twins by name, so mirroring"
                " could mislabel them. Rename them, or set dataloader.train.mapper.flip=0 and"
                " model.flip_test=False"
            )

    def samples(self, dataset: Dataset) -> list[Record]:
        """One for each person."""
        people = self._detected(dataset) if self.boxes else self._labelled(dataset)
        if not people:
            raise UserError(f"{self.boxes or dataset.source} has no people in these images")
        return people

    def _labelled(self, dataset: Dataset) -> list[Record]:
        order = [dataset.joints.index(name) for name in self.joints or dataset.joints]
        people = []
        for record in dataset.records:
            for note in objects(record):
                if note["num_keypoints"]:
                    # As released: a pixel shorter, and clipped to the image.
                    low = np.maximum(note["bbox"][:2], 0)
                    high = low + np.maximum(np.subtract(note["bbox"][2:], 1), 0)
                    high = np.minimum(high, [record["width"] - 1, record["height"] - 1])
                    joints = np.reshape(note["keypoints"], (-1, 3))[order]
                    people.append(_person(record, [*low, *high - low], 1.0) | {"joints": joints})
        return people

    def _detected(self, dataset: Dataset) -> list[Record]:
        records = {str(record["image_id"]): record for record in dataset.records}
        person = str(next(iter(dataset.categories.values())))
        try:
            return [
                _person(records[str(found["image_id"])], found["bbox"], found["score"])
                for found in read_json(Path(str(self.boxes)))
                if str(found["category_id"]) == person and str(found["image_id"]) in records
            ]
        except (KeyError, TypeError):
            raise UserError(
                f"{self.boxes} must list detections with image_id, category_id, bbox and score"
            ) from None

    def __call__(self, person: Record) -> dict[str, Any]:
        picture = Image.fromarray(read_image(person["file_name"], person["exif"]))
        sample = self.crop(picture, person["bbox"])
        sample |= {"image_id": person["image_id"], "score": person["score"]}
        if self.joints:
            linear, shift = sample["to_image"][:, :2], sample["to_image"][:, 2]
            mirrored = np.linalg.det(linear) < 0
            joints = person["joints"][mirrored_joints(self.joints) if mirrored else slice(None)]
            xy = np.linalg.solve(linear, (joints[:, :2] - shift).T).T
            keypoints = Keypoints(np.column_stack([xy, joints[:, 2]])[None])
            sample["instances"] = Instances((self.height, self.width), gt_keypoints=keypoints)
        return sample

    def crop(self, picture: Image.Image, box: Sequence[float]) -> dict[str, Any]:
        """The input for the person in a box (x, y, w, h). "to_image" [2, 3] maps points back."""
        x, y, w, h = box
        span = MARGIN * max(w, h * self.width / self.height, 1)  # the image width that is shown
        area = span**2 * self.height / self.width
        span *= np.clip(1 + self.scale * np.random.randn(), 1 - self.scale, 1 + self.scale)
        degrees = self.rotation * np.clip(np.random.randn(), -2, 2) * (np.random.rand() < 0.6)
        mirrored = np.random.rand() < self.flip
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        linear = (
            span / self.width * np.array([[cos, -sin], [sin, cos]]) * [-1 if mirrored else 1, 1]
        )
        shift = [x + w / 2, y + h / 2] - linear @ [self.width / 2, self.height / 2]

        # Here a pixel's centre is at whole coordinates, and for Pillow it is at halves.
        affine = np.column_stack([linear, shift + 0.5 - linear @ [0.5, 0.5]]).ravel().tolist()
        crop = picture.transform(
            (self.width, self.height), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
        )
        pixels = torch.from_numpy(np.array(crop)).permute(2, 0, 1)
        return {"image": pixels, "to_image": np.column_stack([linear, shift]), "area": area}


def joints_in_image(sample: dict[str, Any], found: Instances) -> np.ndarray:
    """A model's result for a crop, as [joints, 3] in the whole image's pixels."""
    joints = found.pred_keypoints[0].numpy().astype(np.float64)
    joints[:, :2] = joints[:, :2] @ sample["to_image"][:, :2].T + sample["to_image"][:, 2]
    return joints


def _person(record: Record, box: Sequence[float], score: float) -> Record:
    image = {key: record[key] for key in ("file_name", "exif", "image_id", "height", "width")}
    return image | {"bbox": [float(value) for value in box], "score": float(score)}
