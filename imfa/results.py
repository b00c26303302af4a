"""Detections in COCO's format. A photo may have a hundred masks, each on a small part of it."""

from typing import Any

import numpy as np
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import Instances
from pycocotools import mask as rle


def extent(mask: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns that a mask [H, W] covers."""

    def span(used: np.ndarray) -> slice:
        where = np.flatnonzero(used)
        return slice(where[0], where[-1] + 1) if len(where) else slice(0, 0)

    rows = span(mask.any(1))
    return rows, span(mask[rows].any(0))


def coco_results(found: Instances, image_id: Any) -> list[dict[str, Any]]:
    """Detectron2's `instances_to_coco_json`, which would transpose the whole of each mask."""
    fields = dict(found.to("cpu").get_fields())
    masks = fields.pop("pred_masks", None)
    entries = instances_to_coco_json(Instances(found.image_size, **fields), image_id)
    if masks is not None:
        by_columns = np.zeros(masks.shape[1:], np.uint8, order="F")
        for entry, mask in zip(entries, masks.numpy(), strict=True):
            part = extent(mask)
            by_columns[part] = mask[part]
            code = rle.encode(by_columns)
            entry["segmentation"] = code | {"counts": code["counts"].decode()}
            by_columns[part] = 0
    return entries
