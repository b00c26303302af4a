"""YOLO's folders and their data.yaml, converted to COCO's format."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from imfa.data.images import Header, is_image, read_header, try_each
from imfa.data.limits import MAX_LABEL_BYTES
from imfa.errors import UserError, some
from imfa.files import read_text

logger = logging.getLogger(__name__)


def yolo_as_coco(path: Path, split: str | None, exif: bool) -> dict[str, Any]:
    """An image's id is its path, and a category's its number."""
    try:
        # Every value stays text: a class may be called `no`, `null` or `01`.
        settings = yaml.load(read_text(path, MAX_LABEL_BYTES), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not YAML: {error}") from None
    if split is None:
        raise UserError(f"say which part of {path} is meant, as in data.val.split=val")
    for key in ("names", split):
        if not isinstance(settings, dict) or not settings.get(key):
            raise UserError(f"{path} is not a YOLO data.yaml with an entry `{key}`")
    names = settings["names"]
    numbered = dict(names if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(
        str(number).isdecimal() and isinstance(name, str) for number, name in numbered.items()
    ):
        raise UserError(f"{path}: write `names` as [cat, dog], or as {{0: cat, 1: dog}}")
    if settings.get("nc", str(len(names))) != str(len(names)):
        raise UserError(f"{path}: `nc` is {settings['nc']}, but there are {len(names)} `names`")
    categories = [{"id": int(number), "name": name} for number, name in numbered.items()]

    entries = [settings[split]] if isinstance(settings[split], str) else settings[split]
    places = [_place(path, settings.get("path", ""), entry) for entry in entries]
    files = list(dict.fromkeys(file for place in places for file in _images(place)))
    labels = [_label_file(file) for file in files]
    missing = [label for label in labels if not label.is_file()]
    if len(missing) == len(labels):
        raise UserError(f"{path}: no `{split}` image has labels, as in {some(labels or places, 1)}")
    if missing:
        logger.warning(f"{path}: {len(missing)} images count as empty, for lack of {some(missing)}")
    _report_strays(path, places, labels)

    images, notes = [], []
    headers = try_each(partial(read_header, exif=exif), list(map(str, files)))
    for file, label, header in zip(files, labels, headers, strict=True):
        images.append({"id": str(file), "file_name": str(file)})
        if isinstance(header, Header) and label.is_file():
            found = _objects(label, header, "kpt_shape" in settings)
            notes += [note | {"image_id": str(file)} for note in found]
    return {"images": images, "annotations": notes, "categories": categories}


def _place(path: Path, root: str, entry: str) -> Path:
    """Its paths are often of another machine, and Roboflow writes ../train for ./train."""
    root, entry = root.replace("\\", "/"), entry.replace("\\", "/")
    folder = path.parent
    meant = folder / Path(root).expanduser() / entry
    roboflow = [folder / entry.removeprefix("../")] * (not root)
    parts = Path(entry).parts
    ends = [folder.joinpath(*parts[i:]) for i in range(1, len(parts) - 1) if entry.startswith("/")]
    for place in (*roboflow, meant, folder / entry, *ends):
        if place.exists():
            return place
    raise UserError(f"{path} names {meant}, which does not exist; correct that path")


def _files(folder: Path) -> list[Path]:
    """At any depth, but not hidden, as Jupyter's copies are."""
    return sorted(x for x in folder.rglob("*") if "/." not in f"/{x.relative_to(folder)}")


def _images(place: Path) -> list[Path]:
    """Those in a folder, or that a text file lists."""
    if place.is_dir():
        return list(filter(is_image, _files(place)))
    lines = (
        line.strip().replace("\\", "/") for line in read_text(place, MAX_LABEL_BYTES).split("\n")
    )
    # CVAT lists them under data/, a folder that its export does not have.
    choices = (
        [place.parent / line, place.parent / line.removeprefix("data/")] for line in lines if line
    )
    return [next(filter(Path.exists, paths), paths[0]) for paths in choices]


def _label_file(image: Path) -> Path:
    """In labels/ in place of the last images/, or else beside the image."""
    beside = image.with_suffix(".txt")
    head, found, tail = f"/{beside}".rpartition("/images/")
    usual = Path(f"{head}/labels/{tail}"[1:]) if found else beside
    return beside if beside.is_file() and not usual.is_file() else usual


def _report_strays(path: Path, places: list[Path], labels: list[Path]) -> None:
    folders = [_label_file(place / "_.jpg").parent for place in places if place.is_dir()]
    present = {file for folder in folders for file in _files(folder) if file.suffix == ".txt"}
    if strays := sorted(file for file in present - set(labels) if file.name != "classes.txt"):
        logger.warning(f"{path}: left out {len(strays)} label files with no image: {some(strays)}")


def _objects(label: Path, header: Header, posed: bool) -> list[dict[str, Any]]:
    """A line is a class, and then a box (cx, cy, w, h) or a polygon, as fractions of the image.
    Any confidence or keypoints after a box are ignored."""
    notes = []
    for number, line in enumerate(read_text(label, MAX_LABEL_BYTES).splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        where = f"{label}, line {number}"
        try:
            category, *values = map(float, words)
        except ValueError:
            raise UserError(f"{where} must be numbers with a decimal point: {line[:80]}") from None
        values = values[:4] if posed or len(values) == 5 else values
        if len(values) < 4 or len(values) % 2:
            raise UserError(f"{where} is neither a box nor a polygon: {line[:80]}")
        if max(values) > 2:
            raise UserError(f"{where} must be in fractions of the image, not pixels: {line[:80]}")
        pixels = [value * (header.width, header.height)[i % 2] for i, value in enumerate(values)]
        note: dict[str, Any] = {"id": where, "category_id": category}
        if len(pixels) == 4:
            x, y, w, h = pixels
            note["bbox"] = [x - w / 2, y - h / 2, w, h]
        else:
            note["segmentation"] = [pixels]
        notes.append(note)
    return notes
