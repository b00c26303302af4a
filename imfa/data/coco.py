"""The reader of COCO-format files.

It gives a record for each image, with "file_name", "height", "width", "image_id" and
"annotations". An annotation has "category" (a name), "bbox" (x, y, w, h), "area" and "iscrowd",
and where asked for, "segmentation" (polygons or compressed RLE) or "keypoints".
"""

import logging
import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from pycocotools import mask as rle

from imfa.data.images import image_size
from imfa.errors import UserError, some
from imfa.files import read_json

logger = logging.getLogger(__name__)

Record = dict[str, Any]

NO_MASK = "with no usable mask"


class Dataset(NamedTuple):
    source: str
    records: list[Record]
    categories: dict[str, Any]  # the file's id for each name, in order of id
    joints: list[str]  # empty unless keypoints were asked for

    @property
    def classes(self) -> list[str]:
        """What a model trained on it predicts."""
        return self.joints or list(self.categories)


def read_coco(path: Path, folders: list[Path], masks: bool, keypoints: bool) -> Dataset:
    contents = read_json(path)
    for key in ("images", "categories"):
        if (
            not isinstance(contents, dict)
            or not isinstance(contents.get(key), list)
            or not contents[key]
        ):
            raise UserError(f"{path} is not in COCO's format: it has no list of `{key}`")
    entry: Any = None
    try:
        names: dict[str, str] = {}
        joints: list[str] = []
        for entry in contents["categories"]:
            if names.setdefault(_key(entry["id"]), _name(entry)) != _name(entry):
                raise ValueError("another category has this id")
            joints = joints or (list(entry.get("keypoints") or []) if keypoints else [])
        records: dict[str, Record] = {}
        for entry in contents["images"]:
            image = _record(entry, folders)
            if records.setdefault(_key(entry["id"]), image) != image:
                raise ValueError("another image has this id")
        _measure(list(records.values()))
        dropped = defaultdict(list)
        for number, entry in enumerate(contents.get("annotations") or []):
            record = records.get(_key(entry["image_id"]))
            if _key(entry["category_id"]) not in names:
                raise ValueError("its category_id is not among the categories")
            name = names[_key(entry["category_id"])]
            if fault := _add(record, entry, name, masks, len(joints)):
                dropped[fault].append(entry.get("id", f"number {number + 1}"))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path}: cannot read {str(entry)[:160]}: {cause}") from None
    if keypoints and not joints:
        raise UserError(f"{path} has no category that lists `keypoints`")
    for fault, ids in dropped.items():
        logger.warning(f"{path}: left out {len(ids)} annotations {fault}: {some(ids)}")
    boxes = [note["bbox"] for record in records.values() for note in record["annotations"]]
    if not boxes and NO_MASK in dropped:
        raise UserError(f"{path} has no masks; use a config without a mask head")
    if boxes and max(map(max, boxes)) <= 1:
        raise UserError(f"{path}: all boxes lie within 0..1, but COCO's are in pixels")
    categories: dict[str, Any] = {}
    for entry in sorted(contents["categories"], key=lambda entry: _key(entry["id"]).zfill(20)):
        categories.setdefault(_name(entry), entry["id"])
    return Dataset(str(path), list(records.values()), categories, joints)


def _key(identifier: Any) -> str:
    """1, 1.0 and "1" are the same id."""
    return str(identifier).removesuffix(".0")


def _name(category: dict[str, Any]) -> str:
    """Classes are matched by name, which stray spaces must not prevent."""
    if category["name"] is None or not (name := str(category["name"]).strip()):
        raise ValueError("its name is empty")
    return name


def _record(entry: dict[str, Any], folders: list[Path]) -> Record:
    *others, last = (folder / entry["file_name"].replace("\\", "/") for folder in folders)
    return {
        "file_name": str(next((path for path in others if path.exists()), last)),
        "image_id": entry["id"],
        "height": int(float(entry.get("height") or 0)),
        "width": int(float(entry.get("width") or 0)),
        "annotations": [],
    }


def _measure(records: list[Record]) -> None:
    """Opens every image, so that a missing or resized one stops the run before it starts."""
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(records), 1024):
            chunk = records[start : start + 1024]
            sizes = pool.map(image_size, [record["file_name"] for record in chunk])
            for record, (height, width) in zip(chunk, sizes, strict=True):
                if record["height"] not in (0, height) or record["width"] not in (0, width):
                    raise UserError(
                        f"{record['file_name']} is {width}x{height} after any EXIF rotation, but is"
                        f" listed as {record['width']}x{record['height']}. Export the labels again"
                    )
                record["height"], record["width"] = height, width


def _add(record: Record | None, entry: dict[str, Any], name: str, masks: bool, joints: int) -> str:
    """Adds the annotation to its image, or says why not."""
    if record is None:
        return "of unlisted images"
    x, y, w, h = box = [float(value) for value in entry["bbox"]]
    if not (math.isfinite(sum(box)) and w > 0 and h > 0):
        return "whose box is empty, negative or not finite"
    if x >= record["width"] or y >= record["height"] or x + w <= 0 or y + h <= 0:
        return "whose box is outside the image"
    note: dict[str, Any] = {
        "category": name,
        "bbox": box,
        "area": float(entry.get("area") or w * h),
        "iscrowd": int(any(int(entry.get(flag) or 0) for flag in ("iscrowd", "ignore"))),
    }
    if masks:
        if not (shape := _segmentation(entry.get("segmentation"), record)):
            return NO_MASK
        note["segmentation"] = shape
    if joints:
        note["keypoints"] = [float(value) for value in entry.get("keypoints") or [0] * 3 * joints]
        if len(note["keypoints"]) != 3 * joints:
            raise ValueError(f"it needs 3 numbers for each of {joints} keypoints")
        note["num_keypoints"] = sum(flag > 0 for flag in note["keypoints"][2::3])
    record["annotations"].append(note)
    return ""


def _segmentation(shape: Any, record: Record) -> Any:
    if isinstance(shape, dict):
        if list(shape["size"]) != [record["height"], record["width"]]:
            raise ValueError("its mask is not of the image's size")
        return (
            rle.frPyObjects(shape, *shape["size"]) if isinstance(shape["counts"], list) else shape
        )
    polygons = [shape] if shape and not isinstance(shape[0], list) else shape or []
    return [
        list(map(float, points)) for points in polygons if len(points) >= 6 and len(points) % 2 == 0
    ]


def mask_of(note: dict[str, Any], record: Record) -> dict[str, Any]:
    """An annotation's mask as compressed RLE."""
    shape = note["segmentation"]
    if isinstance(shape, dict):
        return shape
    return rle.merge(rle.frPyObjects(shape, record["height"], record["width"]))
