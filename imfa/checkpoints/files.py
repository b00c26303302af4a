"""Checkpoint files. Reading one never runs code."""

import argparse
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from imfa.checkpoints.layouts import convert
from imfa.errors import UserError
from imfa.files import read_json, replacing
from imfa.modeling import COCO_SLOTS, Model

FORMAT = 1
HUB_FILES = ("model.safetensors", "pytorch_model.bin")

# Plain data that the original releases keep beside their tensors.
_SCALAR = np.float64(0).__reduce__()[0]
HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(kind)) for kind in (np.float32, np.float64, np.int64)),
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]


class Checkpoint(NamedTuple):
    source: str
    tensors: dict[str, Tensor]  # under our names
    whole: bool  # a detector, rather than a pretrained backbone or MAE
    classes: list[str | None] | None  # None where the file does not say
    training: dict[str, Any]  # what resuming needs; only ours have it


def write_checkpoint(path: Path, model: Model, training: dict[str, Any]) -> None:
    contents = {"imfa_format": FORMAT, "model": model.state_dict(), "classes": model.classes}
    with replacing(path) as file:
        torch.save(contents | {"training": training}, file)


def read_checkpoint(source: str | Path) -> Checkpoint:
    """`source` is a file, a folder saved by transformers, or hf://owner/name."""
    source = str(source)
    path, hub_config = _locate(source)
    contents = _load(path)
    if version := contents.get("imfa_format"):
        if version > FORMAT:
            raise UserError(f"{source} was written by a newer imfa; upgrade to read it")
        training = contents.get("training", {})
        return Checkpoint(source, contents["model"], True, contents["classes"], training)
    nested = (contents.get(key) for key in ("model", "best_state_dict", "state_dict"))
    weights = next((value for value in nested if isinstance(value, dict)), contents)
    tensors = {
        str(key).removeprefix("module."): value
        for key, value in weights.items()
        if isinstance(value, Tensor)
    }
    if not tensors:
        raise UserError(f"{source} holds no tensors, at its top or under `model` or `state_dict`")
    tensors, whole = convert(tensors)
    return Checkpoint(source, tensors, whole, _classes(contents, hub_config) if whole else None, {})


def _locate(source: str) -> tuple[Path, Path | None]:
    """The weights, and any config.json of transformers."""
    if source.startswith("hf://"):
        config = _download(source, ["config.json"])
        if weights := _download(source, list(HUB_FILES)):
            return weights, config
        raise UserError(f"{source} has none of {', '.join(HUB_FILES)}")
    path = Path(source).expanduser()
    if path.is_dir():
        path = next((path / name for name in HUB_FILES if (path / name).is_file()), path)
    if not path.is_file():
        raise UserError(f"the checkpoint {source} is not a file")
    config = path.with_name("config.json")
    return path, config if path.name in HUB_FILES and config.is_file() else None


def _download(source: str, names: list[str]) -> Path | None:
    repository = source.removeprefix("hf://")
    for name in names:
        try:
            return Path(hf_hub_download(repository, name))
        except (OSError, EntryNotFoundError, HFValidationError) as error:
            if isinstance(error, LocalEntryNotFoundError) or not isinstance(
                error, EntryNotFoundError
            ):
                raise UserError(
                    f"cannot fetch {source} ({type(error).__name__}). Check the name, or download"
                    f" https://huggingface.co/{repository} elsewhere and give that folder's path"
                ) from None
    return None


def _load(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(HARMLESS):
            contents = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} is not a checkpoint of tensors and plain data. imfa does not unpickle"
            " anything else, as that could run code"
        ) from None
    except (OSError, RuntimeError, EOFError, LookupError, SafetensorError) as error:
        raise UserError(f"{path} is damaged, or not a checkpoint: {error}") from None
    if not isinstance(contents, dict):
        raise UserError(f"{path} holds a {type(contents).__name__}, not a dict of tensors")
    return contents


def _classes(contents: dict[str, Any], hub_config: Path | None) -> list[str | None] | None:
    """The class names that mmdetection or transformers stored."""
    if isinstance(meta := contents.get("meta"), dict) and meta.get("CLASSES"):
        return list(meta["CLASSES"])
    labels = read_json(hub_config).get("id2label") if hub_config else None
    if not labels or labels.get("0") == "LABEL_0":
        return None
    names = [labels.get(str(slot), "N/A") for slot in range(len(labels))]
    # The hub's COCO tables also name classes that COCO never labelled.
    pairs = zip(names, COCO_SLOTS, strict=False)
    if len(names) == len(COCO_SLOTS) and all(coco in (name, None) for name, coco in pairs):
        return COCO_SLOTS
    return [None if name == "N/A" else name for name in names]
