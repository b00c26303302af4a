"""Data sets that are registered with Detectron2, converted to COCO's format."""

from typing import Any

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from imfa.errors import UserError


def catalog_as_coco(name: str) -> dict[str, Any]:
    """Unlike Detectron2's own converter, it leaves the registered dicts as they are."""
    entries, metadata = DatasetCatalog.get(name), MetadataCatalog.get(name)
    if not (classes := metadata.get("thing_classes")):
        raise UserError(f"name the classes of {name} with MetadataCatalog's thing_classes")
    ids = {
        number: id_ for id_, number in metadata.get("thing_dataset_id_to_contiguous_id", {}).items()
    }
    categories = [
        {"id": ids.get(number, number), "name": label, "keypoints": metadata.get("keypoint_names")}
        for number, label in enumerate(classes)
    ]
    images, notes = [], []
    for number, entry in enumerate(entries):
        image_id = _plain(entry.get("image_id", number))
        images.append(entry | {"id": image_id, "file_name": str(entry["file_name"])})
        for note in entry.get("annotations", []):
            if missing := sorted({"bbox", "bbox_mode", "category_id"} - note.keys()):
                raise UserError(
                    f"{name}: an annotation of {entry['file_name']} has no {missing[0]}"
                )
            box = BoxMode.convert(_plain(note["bbox"]), note["bbox_mode"], BoxMode.XYWH_ABS)
            category = _plain(note["category_id"])
            # Detectron2 has moved keypoints to the centres of their pixels.
            joints = np.reshape(note.get("keypoints", []), (-1, 3)) - [0.5, 0.5, 0]
            changes = {"bbox": box, "keypoints": joints.ravel().tolist()}
            if isinstance(shape := note.get("segmentation"), list | tuple):
                changes["segmentation"] = [np.ravel(polygon).tolist() for polygon in shape]
            notes.append(
                note | changes | {"image_id": image_id, "category_id": ids.get(category, category)}
            )
    return {"images": images, "annotations": notes, "categories": categories}


def _plain(value: Any) -> Any:
    """numpy's numbers and arrays as Python's."""
    return np.asarray(value).tolist()
