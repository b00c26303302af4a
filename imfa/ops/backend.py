"""Loads the compiled kernels, and decides between them and the PyTorch references."""

import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch
from torch import Tensor

from imfa.ops import schemas  # noqa: F401  (defines what the libraries implement)

REBUILD = "pip install --no-build-isolation --force-reinstall --no-deps ."
KERNEL_DTYPES = {
    "cpu": (torch.float32, torch.float64),
    "cuda": (torch.float32, torch.float16, torch.bfloat16),
    "meta": (torch.float32,),
}

# On a CPU, RoIs are taken in chunks whose widest activation has about this many elements. They
# then stay in the cache, and the allocator reuses their memory instead of mapping new pages.
CPU_CHUNK_ELEMENTS = 1 << 21


class FallbackWarning(UserWarning):
    """The kernels for a device are missing, so the slower references run."""


def _load(device: str) -> ModuleType | ImportError:
    try:
        return importlib.import_module(f"imfa.ops._{device}")
    except ImportError as error:
        return error


libraries = {device: _load(device) for device in ("cpu", "cuda")}
kernels = torch.ops.imfa
_loaded = {device for device, library in libraries.items() if isinstance(library, ModuleType)}
_reference = os.environ.get("IMFA_REFERENCE", "0") != "0"


@contextmanager
def use_reference(enabled: bool = True) -> Iterator[None]:
    """Runs the PyTorch references in place of all fast paths, as `IMFA_REFERENCE=1` does."""
    global _reference
    previous, _reference = _reference, enabled
    try:
        yield
    finally:
        _reference = previous


def fused_enabled() -> bool:
    return not _reference


def has_kernels(tensor: Tensor) -> bool:
    """Whether to run kernels for this tensor. If they ought to exist and don't, says so."""
    device = tensor.device.type
    if _reference or device not in libraries:
        return not _reference and device == "meta"  # where the schemas give the shapes
    if device not in _loaded:
        warnings.warn(
            f"imfa's {device} kernels did not load ({libraries[device]}), so the slower PyTorch"
            f" references run. To build them, run this in imfa's source folder: {REBUILD}",
            FallbackWarning,
            stacklevel=1,  # one location, so Python shows it once
        )
        return False
    return tensor.dtype != torch.float64 or torch.float64 in KERNEL_DTYPES[device]


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """What autocast would cast this tensor to for a matrix product, if anything."""
    device = tensor.device.type
    if device != "meta" and torch.is_autocast_enabled(device) and tensor.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return None


def result_dtype(features: Tensor) -> torch.dtype:
    return autocast_dtype(features) or features.dtype


def kernel_dtype(features: Tensor) -> torch.dtype:
    """The result's dtype, or float32 where this device's kernels don't take that."""
    dtype = result_dtype(features)
    return dtype if dtype in KERNEL_DTYPES[features.device.type] else torch.float32


def empty_map(like: Tensor, shape: torch.Size) -> Tensor:
    """An uninitialised channels-last map, for a kernel to write a gradient into."""
    return torch.empty(
        shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last
    )
