"""Time the fused operators beside plain and compiled PyTorch."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("subject", choices=["ops"])
    parser.add_argument("--device", default="auto", help="default: a GPU if there is one")
    parser.add_argument(
        "--dtype",
        choices=["float32", "float16", "bfloat16"],
        help="default: float32 on a CPU, bfloat16 on a GPU",
    )
    parser.add_argument("--only", default="", help="operators whose name contains this")
    parser.add_argument("--quick", action="store_true", help="one size of each operator")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")


def run(options: argparse.Namespace) -> None:
    import torch

    from imfa.benchmark import ops
    from imfa.devices import choose_device

    device = choose_device(options.device)
    dtype = getattr(torch, options.dtype or ("bfloat16" if device.type == "cuda" else "float32"))
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
    figures = ops.run(
        device, dtype, quick=options.quick, compiled=not options.no_compile, only=options.only
    )
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))
