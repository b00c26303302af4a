"""Time the fused operators, or a whole model, beside plain and compiled PyTorch."""

import argparse
from pathlib import Path

from imfa.cli.options import add_config_arguments, add_size_argument
from imfa.errors import require_detectron2
from imfa.files import write_json

TASKS = ("latency", "throughput", "training")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subjects = parser.add_subparsers(dest="subject", required=True)
    ops, models = subjects.add_parser("ops"), subjects.add_parser("models")
    for subject in (ops, models):
        subject.add_argument("--device", default="auto", help="default: a GPU if there is one")
        subject.add_argument(
            "--dtype",
            choices=["float32", "float16", "bfloat16"],
            help="default: float32 on a CPU, bfloat16 on a GPU",
        )
        subject.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
        subject.add_argument(
            "--json", type=Path, metavar="FILE", help="also write the figures here"
        )
    ops.add_argument("--only", default="", help="operators whose name starts with this")
    ops.add_argument("--quick", action="store_true", help="one size of each operator")
    add_config_arguments(models, default="dab_detr_r50_imfa")
    add_size_argument(models)
    models.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    models.add_argument(
        "--batch", type=int, help="of throughput and training; default: 2 on a CPU, 8 on a GPU"
    )
    models.add_argument("--chart", type=Path, metavar="FILE", help="also draw it, as .png or .svg")


def run(options: argparse.Namespace) -> None:
    import torch

    from imfa.devices import choose_device

    device = choose_device(options.device)
    on_gpu, compiled = device.type == "cuda", not options.no_compile
    dtype = getattr(torch, options.dtype or ("bfloat16" if on_gpu else "float32"))
    for path in filter(None, [options.json, vars(options).get("chart")]):
        path.parent.mkdir(parents=True, exist_ok=True)
    if options.subject == "ops":
        from imfa.benchmark import ops

        figures = ops.run(device, dtype, quick=options.quick, compiled=compiled, only=options.only)
    else:
        require_detectron2()
        from imfa.analysis import default_size
        from imfa.benchmark import models
        from imfa.config import load_config

        config, batch = (
            load_config(options.config_file, options.overrides),
            options.batch or (8 if on_gpu else 2),
        )
        batches = {task: 1 if task == "latency" else batch for task in options.tasks}
        figures = models.run(
            config, device, dtype, options.size or default_size(config), batches, compiled
        )
        if options.chart:
            models.chart(figures, options.chart)
    if options.json:
        write_json(options.json, figures, indent=1)
