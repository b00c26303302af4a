from typing import NamedTuple

import pytest
import torch

from imfa.ops import backend, blocks
from tests.ops import emulator


class Target(NamedTuple):
    """Where kernels run."""

    name: str
    device: str
    dtypes: tuple[torch.dtype, ...]


@pytest.fixture(params=["cpu", "emulated", "cuda"])
def target(request, monkeypatch):
    name = request.param
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if name == "emulated":
        monkeypatch.setattr(backend, "kernels", emulator.kernels())
        monkeypatch.setitem(backend.KERNEL_DTYPES, "cpu", backend.KERNEL_DTYPES["cuda"])
        monkeypatch.setattr(blocks, "_has_short_attention", lambda qkv: qkv.dtype in blocks.HALVES)
    device = "cuda" if name == "cuda" else "cpu"
    return Target(name, device, backend.KERNEL_DTYPES[device])
