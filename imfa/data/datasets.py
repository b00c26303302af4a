"""A data set as a config describes it: some files, and a choice from them."""

import glob
from collections.abc import Sequence
from pathlib import Path

from imfa.data import subsets
from imfa.data.coco import Dataset, read_coco
from imfa.data.subsets import listed
from imfa.errors import UserError


def load_dataset(
    annotations: str | Sequence[str],
    images: str | Sequence[str],
    masks: bool = False,
    keypoints: bool = False,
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
        annotations: a COCO-format file, or a list or glob pattern of several, which are merged.
        images: the folder that their file names are relative to, or several to look in.
        masks, keypoints: whether to read them.
        classes: keep only the objects of these.
        keep_empty: keep images that have no objects.
        single_object: keep only images with exactly one object.
        min_overlap: keep only images in which two boxes have a higher IoU.
        max_objects: keep only images with at most this many objects.
        fraction: keep this share of the images.
        shots: keep this many objects of each class.
        seed: of the draws for `fraction` and `shots`.
    """
    folders = [Path(name).expanduser() for name in listed(images)]
    dataset = subsets.merged(
        [read_coco(path, folders, masks, keypoints) for path in _files(annotations)]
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


def _files(annotations: str | Sequence[str]) -> list[Path]:
    files = []
    for name in listed(annotations):
        path = Path(name).expanduser()
        found = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        if not found:
            raise UserError(
                f"there is no annotation file {name}. Set data.train.annotations,"
                " data.val.annotations and their .images, or $DETECTRON2_DATASETS for COCO"
            )
        files += found
    return files
