"""A data set as a config describes it: some files, and a choice from them."""

import glob
from collections.abc import Sequence
from pathlib import Path

from detectron2.data import DatasetCatalog

from imfa.data import subsets
from imfa.data.catalog import catalog_as_coco
from imfa.data.coco import Dataset, Reading, read_coco
from imfa.data.limits import MAX_LABEL_BYTES
from imfa.data.subsets import listed
from imfa.data.yolo import yolo_as_coco
from imfa.errors import UserError, some
from imfa.files import read_json


def load_dataset(
    annotations: str | Sequence[str],
    images: str | Sequence[str] | None = None,
    split: str | None = None,
    masks: bool = False,
    keypoints: bool = False,
    exif: bool = True,
    decode: bool = False,
    skip_unusable: bool = False,
    classes: Sequence[str] | None = None,
    keep_empty: bool = True,
    single_object: bool = False,
    min_overlap: float | None = None,
    max_objects: int | None = None,
    fraction: float | None = None,
    shots: int | None = None,
    seed: int = 0,
) -> Dataset:
    """
    Args:
        annotations: a COCO-format file, YOLO's data.yaml or its folder, or the name of a data set
            that is registered with Detectron2. A list or a glob pattern of several merges them.
        images: the folder that COCO's file names are relative to, or several to look in. By
            default, the file's own.
        split: which of a data.yaml's entries to read.
        masks, keypoints: whether to read them.
        exif: whether the labels refer to the images as EXIF turns them.
        decode: check the whole of each image, rather than its header.
        skip_unusable: leave out missing, damaged and resized images, rather than refusing them.
        classes: keep only the objects of these.
        keep_empty: keep images that have no objects.
        single_object: keep only images with exactly one object.
        min_overlap: keep only images in which two boxes have a higher IoU.
        max_objects: keep only images with at most this many objects.
        fraction: keep this share of the images.
        shots: keep this many objects of each class.
        seed: of the draws for `fraction` and `shots`.
    """
    reading = Reading(masks, keypoints, exif, decode)
    dataset = subsets.merged([_read(name, images, split, reading) for name in _expand(annotations)])
    if dataset.unusable and not (skip_unusable and dataset.records):
        remedy = "`imfa check-data` lists them all; skip_unusable=True leaves them out"
        if not dataset.records:
            remedy = "Does `images` name their folder?"
        total = len(dataset.unusable) + len(dataset.records)
        raise UserError(
            f"{dataset.source}: {len(dataset.unusable)} of {total} images are unusable:"
            f" {some(dataset.unusable, 2)}. {remedy}"
        )
    if classes is not None:
        dataset = subsets.of_classes(dataset, listed(classes))
    records = [record for record in dataset.records if keep_empty or subsets.objects(record)]
    if single_object:
        records = [record for record in records if subsets.has_single_object(record)]
    if min_overlap is not None:
        records = [record for record in records if subsets.largest_overlap(record) > min_overlap]
    if max_objects is not None:
        records = [record for record in records if len(subsets.objects(record)) <= max_objects]
    if fraction is not None:
        records = subsets.fraction_of(records, fraction, seed)
    if shots is not None:
        records = subsets.shots_of(records, list(dataset.categories), shots, seed)
    if not records:
        raise UserError(f"no image of {dataset.source} is left after the config's selection")
    return dataset._replace(records=records)


def _is_registered(name: str) -> bool:
    """A file of that name wins."""
    return name in DatasetCatalog and not Path(name).expanduser().is_file()


def _expand(annotations: str | Sequence[str]) -> list[str]:
    sources = []
    for name in listed(annotations):
        path = Path(name).expanduser()
        if _is_registered(name):
            sources.append(name)
        elif path.is_dir():
            if not (path / "data.yaml").is_file():
                raise UserError(
                    f"{path} is a folder with no data.yaml. Name a COCO JSON file, or for YOLO"
                    " labels write a data.yaml with `train`, `val` and `names`"
                )
            sources.append(str(path / "data.yaml"))
        elif found := [str(path)] if path.exists() else sorted(glob.glob(str(path))):
            sources += found
        else:
            raise UserError(
                f"there is no annotation file {name}, and no registered data set of that name. Set"
                " data.train.annotations, data.val.annotations and their .images, or"
                " $DETECTRON2_DATASETS for COCO"
            )
    return sources


def _read(
    source: str, images: str | Sequence[str] | None, split: str | None, reading: Reading
) -> Dataset:
    path, folders = Path(source), [Path()]
    if _is_registered(source):
        contents = catalog_as_coco(source)
    elif path.suffix.lower() in (".yaml", ".yml"):
        contents = yolo_as_coco(path, split, reading.exif)
    else:
        contents = read_json(path, MAX_LABEL_BYTES)
        folders = (
            [path.parent] if images is None else [Path(x).expanduser() for x in listed(images)]
        )
    return read_coco(source, contents, folders, reading)
