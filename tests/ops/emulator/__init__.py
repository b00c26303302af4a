"""Builds the CUDA sources for the host, so that their logic is tested without a GPU."""

import functools
import os
from pathlib import Path

import torch
from torch.utils import cpp_extension

from imfa.ops import schemas

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


@functools.cache
def kernels():
    """The emulated twin of torch.ops.imfa. IMFA_TEST_SANITIZE names sanitizers to build with."""
    sanitize = os.environ.get("IMFA_TEST_SANITIZE")
    folder = ROOT / "build" / f"emulator-{torch.__version__}{'-sanitized' if sanitize else ''}"
    folder.mkdir(parents=True, exist_ok=True)
    sources = []
    for source in sorted(ROOT.glob("csrc/*/cuda.cu")):
        sources.append(folder / f"{source.parent.name}.cpp")
        if not sources[-1].exists():
            sources[-1].write_text(f'#include "{source.parent.name}/cuda.cu"\n')
    checks = [f"-fsanitize={sanitize}", "-fno-sanitize-recover=all"] if sanitize else []
    for name in schemas.NAMES:
        schema = str(getattr(torch.ops.imfa, name).default._schema)
        torch.library.define(f"emulated::{name}", schema.removeprefix(f"imfa::{name}"))
    cpp_extension.load(
        "emulated",
        [str(source) for source in sources],
        extra_cflags=["-O1", "-fno-strict-aliasing", *checks],
        extra_ldflags=checks,
        extra_include_paths=[str(HERE), str(ROOT / "csrc")],
        build_directory=str(folder),
        is_python_module=False,
    )
    return torch.ops.emulated
