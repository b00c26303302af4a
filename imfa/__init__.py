"""IMFA and imTED object detectors on fused kernels.

The names below are imported on first use, so that `imfa.ops` works without Detectron2.
"""

import importlib
from typing import TYPE_CHECKING, Any

from imfa.errors import require_detectron2

if TYPE_CHECKING:
    from imfa import ops
    from imfa.engine.models import load_model
    from imfa.engine.predictor import Predictor

__all__ = ["Predictor", "load_model", "ops"]

_HOMES = {"load_model": "imfa.engine.models", "Predictor": "imfa.engine.predictor"}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module("imfa.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'imfa' has no attribute {name!r}")
    require_detectron2()
    return getattr(importlib.import_module(_HOMES[name]), name)
