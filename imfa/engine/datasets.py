"""A config's data sets."""

import logging
from pathlib import Path
from typing import Any

from detectron2.utils import comm
from omegaconf import DictConfig

from imfa.config import build
from imfa.data import Dataset
from imfa.data.subsets import instance_counts
from imfa.errors import some

logger = logging.getLogger(__name__)


def load_split(config: DictConfig, split: str, **options: Any) -> Dataset:
    """`data.train` or `data.val`, with `options` for whatever the config leaves unset.

    Generates the data first, if the config can and has not been pointed elsewhere.
    """
    node = config.data[split]
    if generator := config.data.get("generate"):
        path = Path(str(node.annotations))
        if path.parent == Path(generator.folder) and comm.is_main_process() and not path.exists():
            build(generator)
        comm.synchronize()
    options |= {"split": split, "exif": config.data.exif}
    dataset: Dataset = build(node, **{key: options[key] for key in options if key not in node})
    if dataset.unusable:
        count = len(dataset.unusable)
        logger.warning(f"{dataset.source}: left out {count} images: {some(dataset.unusable, 2)}")
    objects = instance_counts(dataset.records).total()
    crowds = sum(len(record["annotations"]) for record in dataset.records) - objects
    logger.info(
        f"{split}: {len(dataset.records)} images, {objects} objects"
        f" ({some(list(dataset.categories))})" + f", and {crowds} crowds to ignore" * bool(crowds)
    )
    return dataset
