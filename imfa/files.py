"""Reading and writing users' files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from imfa.errors import UserError


def _read_bytes(path: Path, limit: int | None) -> bytes:
    try:
        if limit is not None and path.stat().st_size > limit:
            raise UserError(f"{path} is over the limit of {limit >> 30} GiB; split it")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def read_json(path: Path, limit: int | None = None) -> Any:
    data = _read_bytes(path, limit)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON in UTF-8 or UTF-16: {error}") from None


def read_text(path: Path, limit: int | None = None) -> str:
    try:
        return _read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not text in UTF-8; save it as that") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Writes aside and then renames, so that a kill or a full disk leaves the old file whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # before any older file is deleted in its favour
        finally:
            os.close(folder)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save wraps it
        if not isinstance(cause, OSError) or cause.filename not in (None, str(partial)):
            raise
        raise UserError(f"cannot write {path}: {cause.strerror or cause}") from None
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=indent).encode())
