"""Mistakes that a user can mend."""

import difflib
import importlib.util
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """A mistake in a command, config or file. The command line prints it with no traceback."""


def require_detectron2() -> None:
    if importlib.util.find_spec("detectron2") is None:
        raise UserError(
            "imfa's models need Detectron2, which is not on PyPI. Get it with `make env`, from"
            " conda-forge, or from https://github.com/facebookresearch/detectron2"
        )


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def some(items: Sequence[object], shown: int = 4) -> str:
    """The first few, and how many more there are."""
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(map(str, items[:shown])) + rest
