"""From an image's record to a detector's input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import BitMasks, Boxes, Instances
from pycocotools import mask as rle

from imfa.data.coco import Dataset, Record, mask_of
from imfa.data.images import read_image
from imfa.data.subsets import objects
from imfa.modeling.classes import ClassTable, class_names


class DetectionMapper:
    """Gives targets too if it is given the model's `classes`."""

    def __init__(
        self, augmentations: Sequence[T.Augmentation], classes: ClassTable | None = None
    ) -> None:
        self.augmentations = T.AugmentationList(list(augmentations))
        self.numbers = classes and {name: i for i, name in enumerate(class_names(classes))}

    def samples(self, dataset: Dataset) -> list[Record]:
        return dataset.records

    def prepare(self, image: np.ndarray) -> tuple[dict[str, Any], T.Transform]:
        """The input for an RGB picture [H, W, 3], and the transform that made it."""
        picture = T.AugInput(image)
        transform = self.augmentations(picture)
        pixels = torch.from_numpy(np.require(picture.image, requirements=["C", "W"])).permute(
            2, 0, 1
        )
        return {"image": pixels, "height": image.shape[0], "width": image.shape[1]}, transform

    def __call__(self, record: Record) -> dict[str, Any]:
        sample, transform = self.prepare(read_image(record["file_name"], record["exif"]))
        sample["image_id"] = record["image_id"]
        if self.numbers:
            size = tuple(sample["image"].shape[1:])
            sample["instances"] = _targets(record, self.numbers, transform, size)
        return sample


def _targets(
    record: Record, numbers: dict[str, int], transform: T.Transform, size: tuple[int, ...]
) -> Instances:
    """Crowds, and boxes that a crop emptied, are left out."""
    notes = objects(record)
    corners = np.array([note["bbox"] for note in notes]).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    boxes = Boxes(torch.from_numpy(transform.apply_box(corners)))
    boxes.clip(size)
    kept = boxes.nonempty(threshold=1e-3)
    notes = [note for note, keep in zip(notes, kept.tolist(), strict=True) if keep]
    classes = torch.tensor([numbers[note["category"]] for note in notes], dtype=torch.int64)
    targets = Instances(size, gt_boxes=boxes[kept], gt_classes=classes)
    if notes and "segmentation" in notes[0]:
        # Transforming each pixel's number once tells all masks where to read. RLE is by columns.
        height, width = record["height"], record["width"]
        numbered = np.arange(height * width, dtype=np.float64).reshape(width, height).T
        source = transform.apply_segmentation(numbered).astype(np.int64)
        masks = [rle.decode(mask_of(note, record)).ravel("F")[source] for note in notes]
        targets.gt_masks = BitMasks(torch.from_numpy(np.stack(masks)))
    return targets
