"""The one reader of labels, which checks them in COCO's format. Others are converted to it first.

It gives a record for each image, with "file_name", "exif", the fields of its `Header`, "image_id"
and "annotations". An annotation has "category" (a name), "bbox" (x, y, w, h), "area" and
"iscrowd", and where asked for, "segmentation" (polygons or compressed RLE) or "keypoints".
"""

import logging
import math
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pycocotools import mask as rle

from imfa.data.limits import MAX_OBJECTS
from imfa.data.pictures import locate, measure, report_files
from imfa.errors import UserError, some

logger = logging.getLogger(__name__)

Record = dict[str, Any]

NO_MASK = "with no usable mask"


class Dataset(NamedTuple):
    source: str
    records: list[Record]
    categories: dict[str, Any]  # the file's id for each name, in order of id
    joints: list[str]  # empty unless keypoints were asked for
    unusable: Sequence[str] = ()  # why images were left out

    @property
    def classes(self) -> list[str]:
        """What a model trained on it predicts."""
        return self.joints or list(self.categories)


class Reading(NamedTuple):
    """How to read labels: see `load_dataset`."""

    masks: bool
    keypoints: bool
    exif: bool
    decode: bool


def read_coco(source: str, contents: Any, folders: list[Path], reading: Reading) -> Dataset:
    for key in ("images", "categories"):
        entries = contents.get(key) if isinstance(contents, dict) else None
        if not isinstance(entries, list) or not entries:
            raise UserError(
                f"{source} is not in COCO's format: it has no list of `{key}`. Export the labels"
                " as COCO JSON, or as YOLO with a data.yaml"
            )
    entry: Any = None
    try:
        names: dict[str, str] = {}
        joints: list[str] = []
        for entry in contents["categories"]:
            if names.setdefault(_key(entry["id"]), _name(entry)) != _name(entry):
                raise ValueError("another category has this id")
            joints = joints or (list(entry.get("keypoints") or []) if reading.keypoints else [])
        records: dict[str, Record] = {}
        spellings: dict[str, str] = {}
        for entry in contents["images"]:
            name = os.path.normpath(entry["file_name"].replace("\\", "/"))
            image = _record(entry, locate(name, folders), reading.exif)
            if records.setdefault(_key(entry["id"]), image) != image:
                raise ValueError("another image has this id; give each its own")
            if spellings.setdefault(image["file_name"], name) != name:
                raise ValueError(f"{spellings[image['file_name']]} would be the same file")
        report_files(source, list(records.values()), spellings)
        unusable = measure(source, records, reading.exif, reading.decode)
        dropped: dict[str, list[Any]] = defaultdict(list)
        used = set()
        for number, entry in enumerate(contents.get("annotations") or [], 1):
            if entry.get("category_id") is None:
                dropped["with no category_id"].append(entry.get("id", f"number {number}"))
                continue
            image_id, category = _key(entry["image_id"]), _key(entry["category_id"])
            if category not in names:
                raise ValueError("its category_id is not among the categories")
            used.add(category)
            if image_id not in unusable and (
                fault := _add(records.get(image_id), entry, names[category], reading, len(joints))
            ):
                dropped[fault].append(entry.get("id", f"number {number}"))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{source}: cannot read {str(entry)[:160]}: {cause}") from None
    if reading.keypoints and not joints:
        raise UserError(f"{source} has no category that lists `keypoints`")
    for fault, ids in dropped.items():
        logger.warning(f"{source}: left out {len(ids)} annotations {fault}: {some(ids)}")
    if dropped and not any(record["annotations"] for record in records.values()):
        if NO_MASK in dropped:
            raise UserError(f"{source} has no masks; use a config without a mask head")
        raise UserError(f"{source} has only annotations {' or '.join(dropped)}; export it again")
    _check_box_format(source, list(records.values()))
    categories = _categories(source, contents["categories"], used)
    return Dataset(source, list(records.values()), categories, joints, list(unusable.values()))


def _check_box_format(source: str, records: list[Record]) -> None:
    count = fractions = corners = overhanging = 0
    for record in records:
        for x, y, w, h in (note["bbox"] for note in record["annotations"]):
            count += 1
            fractions += max(x, y, w, h) < 1.5
            corners += w > x and h > y
            overhanging += x + w > 1.1 * record["width"] or y + h > 1.1 * record["height"]
    if count and fractions == count:
        raise UserError(f"{source}: all boxes lie within 0..1; convert them to pixels")
    if corners == count >= 10 and overhanging > count / 10:
        raise UserError(
            f"{source}: the boxes look like corners; convert them to x, y, width, height"
        )


def _key(identifier: Any) -> str:
    """1, 1.0 and "1" are the same id."""
    return str(identifier).removesuffix(".0")


def _name(category: dict[str, Any]) -> str:
    """Classes are matched by name, which stray spaces and macOS's accents must not prevent."""
    if category["name"] is None or not (name := str(category["name"]).strip()):
        raise ValueError("its name is empty")
    return unicodedata.normalize("NFC", name)


def _categories(source: str, entries: list[dict[str, Any]], used: set[str]) -> dict[str, Any]:
    """Of the ids of one name, such as a class and Roboflow's parent of it, one in use is kept."""
    ids: dict[str, dict[str, Any]] = defaultdict(dict)
    for entry in sorted(entries, key=lambda entry: _key(entry["id"]).zfill(20)):
        ids[_name(entry)].setdefault(_key(entry["id"]), entry["id"])
    if repeated := [name for name, count in Counter(map(_name, entries)).items() if count > 1]:
        logger.warning(f"{source}: each of these repeated names is one class: {some(repeated)}")
    if empty := [name for name in ids if used.isdisjoint(ids[name])]:
        logger.warning(f"{source}: these classes have no objects: {some(empty)}")
    return {name: keys[max(keys, key=used.__contains__)] for name, keys in ids.items()}


def _record(entry: dict[str, Any], path: str, exif: bool) -> Record:
    return {
        "file_name": path,
        "exif": exif,
        "image_id": entry["id"],
        "height": max(0, int(float(entry.get("height") or 0))),  # VIA gives -1 for unknown
        "width": max(0, int(float(entry.get("width") or 0))),
        "annotations": [],
    }


def _add(
    record: Record | None, entry: dict[str, Any], name: str, reading: Reading, joints: int
) -> str:
    """Adds the annotation to its image, or says why not."""
    if record is None:
        return "of unlisted images"
    x, y, w, h = box = _box(entry, record)
    if not (math.isfinite(sum(box)) and w > 0 and h > 0):
        return "whose box is missing, empty, negative or not finite"
    if x >= record["width"] or y >= record["height"] or x + w <= 0 or y + h <= 0:
        return "whose box is outside the image"
    area = float(entry.get("area") or 0)
    note: dict[str, Any] = {
        "category": name,
        "bbox": box,
        "area": area if 0 < area < math.inf else w * h,
        "iscrowd": int(bool(int(entry.get("iscrowd") or 0) or int(entry.get("ignore") or 0))),
    }
    if reading.masks:
        if not (shape := _segmentation(entry.get("segmentation"), record)):
            return NO_MASK
        note["segmentation"] = shape
    if joints:
        note["keypoints"] = [float(value) for value in entry.get("keypoints") or [0] * 3 * joints]
        if len(note["keypoints"]) != 3 * joints:
            raise ValueError(f"it needs 3 numbers for each of {joints} keypoints")
        note["num_keypoints"] = sum(flag > 0 for flag in note["keypoints"][2::3])
    if len(record["annotations"]) == MAX_OBJECTS:
        raise ValueError(f"its image is over the limit of {MAX_OBJECTS:,} objects; tile it")
    record["annotations"].append(note)
    return ""


def _box(entry: dict[str, Any], record: Record) -> list[float]:
    values = entry.get("bbox") or _outline(entry, record)
    x, y, w, h = box = [math.nan if value is None else float(value) for value in values]
    if isinstance(more := entry.get("attributes"), dict) and (degrees := more.get("rotation")):
        # CVAT gives a turned rectangle as it was before it was turned about its centre.
        cos, sin = (abs(f(math.radians(float(degrees)))) for f in (math.cos, math.sin))
        wide, high = w * cos + h * sin, w * sin + h * cos
        return [x + (w - wide) / 2, y + (h - high) / 2, wide, high]
    return box


def _outline(entry: dict[str, Any], record: Record) -> list[float]:
    """The box of an annotation that has only a mask."""
    if not (shape := _segmentation(entry.get("segmentation"), record)):
        return [0, 0, 0, 0]
    if isinstance(shape, dict):
        return rle.toBbox(shape).tolist()
    xs, ys = ([value for points in shape for value in points[axis::2]] for axis in (0, 1))
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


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
