"""The image files that labels name: finding them, and checking them against what is listed."""

import logging
import os
import unicodedata
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from imfa.data.images import read_header, try_each
from imfa.errors import UserError, some

logger = logging.getLogger(__name__)


def locate(name: str, folders: list[Path]) -> str:
    """Tools often export a path of their own machine, or a URL. Its longest existing end wins.

    Of a path within the data, only a start that names the folder may go: val/1.jpg is not the
    1.jpg in train/.
    """
    if os.path.isfile(usual := str(folders[0] / name)):  # noqa: PTH113  (never raises)
        return usual
    foreign = name.startswith(("/", "../")) or ":" in name
    forms = unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    spellings = [spelling.split("/") for spelling in dict.fromkeys([name, unquote(name), *forms])]
    candidates = (
        str(folder.joinpath(*parts[start:]))
        for start in range(len(spellings[0]))
        for parts in spellings
        for folder in folders
        if not start or foreign or folder.absolute().name in parts[:start]
    )
    return next(filter(os.path.isfile, candidates), usual)


def report_files(source: str, records: list[dict[str, Any]], spellings: dict[str, str]) -> None:
    if moved := [(name, path) for path, name in spellings.items() if not path.endswith(name)]:
        name, path = moved[0]
        logger.warning(f"{source}: found {len(moved)} images elsewhere, such as {name} at {path}")
    uses = Counter(record["file_name"] for record in records)
    if twice := [path for path, count in uses.items() if count > 1]:
        logger.warning(f"{source}: these have several ids, each with its own labels: {some(twice)}")


def measure(
    source: str, records: dict[str, dict[str, Any]], exif: bool, decode: bool
) -> dict[str, str]:
    """Opens every image. Takes those out that are missing or resized, and says why."""
    read = partial(read_header, exif=exif, decode=decode)
    paths = [record["file_name"] for record in records.values()]
    unusable, oriented = {}, []
    for key, path, header in zip(list(records), paths, try_each(read, paths), strict=True):
        height, width = records[key]["height"], records[key]["width"]
        if isinstance(header, UserError):
            unusable[key] = str(header)
        elif height not in (0, header.height) or width not in (0, header.width):
            remedy = "Export the labels again"
            if header.oriented and (width, height) == header[:2]:
                remedy = f"EXIF turns it; to read it the other way, set data.exif={not exif}"
            unusable[key] = (
                f"{path} is {header.width}x{header.height}, but is listed as {width}x{height}."
                f" {remedy}"
            )
        else:
            records[key].update(header._asdict())
            oriented += [path] * header.oriented
    for key in unusable:
        del records[key]
    if oriented:
        logger.warning(
            f"{source}: EXIF rotation is {'applied to' if exif else 'ignored in'}"
            f" {len(oriented)} images; see that their boxes fit, or set"
            f" data.exif={not exif}: {some(oriented, 10)}"
        )
    return unusable
