"""`imfa benchmark models`: a whole model with random weights, beside its alternatives."""

import importlib.util
import itertools
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.structures import BitMasks, Boxes, Instances, Keypoints
from detectron2.utils.events import EventStorage
from matplotlib.figure import Figure
from omegaconf import DictConfig
from tabulate import tabulate

from imfa import ops
from imfa.analysis import by_part, flop_counter
from imfa.benchmark import measure
from imfa.config import load_config
from imfa.engine import precision
from imfa.engine.models import freeze, load_model
from imfa.engine.trainer import Trainer
from imfa.modeling import Detr, Model, Prtr
from imfa.modeling.base import Inputs

OBJECTS = 8  # in each image; COCO has about 7
PEER = "transformers' DAB-DETR"


class Way(NamedTuple):
    fused: bool
    compiled: bool


WAYS = {
    "fused": Way(True, False),
    "fused, compiled": Way(True, True),
    "plain": Way(False, False),
    "plain, compiled": Way(False, True),
}


class Row(NamedTuple):
    task: str
    way: str
    images: int
    seconds: float
    peak_bytes: int  # beyond the weights
    matmul_share: float | None


def _inputs(model: Model, size: Sequence[int], images: int) -> Inputs:
    generator, batch = torch.Generator().manual_seed(0), []
    extent = torch.tensor(size[::-1])
    for number in range(images):
        if isinstance(model, Prtr):
            joints = torch.rand(1, len(model.classes), 3, generator=generator)
            truth = Instances(size, gt_keypoints=Keypoints(joints * torch.tensor([*size[::-1], 1])))
        else:
            corners = torch.rand(OBJECTS, 2, 2, generator=generator).sort(1).values * extent
            truth = Instances(
                size,
                gt_boxes=Boxes(corners.flatten(1) + torch.tensor([0, 0, 1, 1])),
                gt_classes=torch.arange(OBJECTS) % len(model.class_names),
            )
            if any("mask_head" in name for name, _ in model.named_modules()):
                truth.gt_masks = BitMasks(torch.ones(OBJECTS, *size))
        pixels = torch.randint(256, (*size, 3), dtype=torch.uint8, generator=generator)
        batch.append({"image": pixels.permute(2, 0, 1), "instances": truth, "image_id": number})
    return batch


def _job(
    config: DictConfig, way: Way, batch: Inputs, device: torch.device, training: bool
) -> measure.Job:
    """The plain ways are always float32."""
    config = load_config(config, [] if way.fused else ["train.amp.enabled=False"])
    torch.manual_seed(0)
    model = load_model(config)
    if way.compiled:
        model.compile(mode="reduce-overhead" if device.type == "cuda" and not training else None)
    step: Callable[[], object]
    if training:
        freeze(model, config.train.freeze)
        trainer = Trainer(config, model, device, itertools.repeat(batch))
        trainer.max_iter = 1

        def step() -> None:
            with EventStorage() as trainer.storage:
                trainer.run_step()
    else:
        step = precision.autocast(config.train.amp, device, training)(lambda: model(batch))
    return ops.use_reference(not way.fused)(step)


def _peer(model: Model, config: DictConfig, batch: Inputs, device: torch.device) -> measure.Job:
    """On ResNet-50 and without IMFA, in our precision, and given a batch that is ready."""
    import transformers

    peer: Any = transformers.DabDetrForObjectDetection(
        transformers.DabDetrConfig(id2label=dict.fromkeys(range(91), ""))
    )
    peer.to(device).eval()
    pixels = model.get_submodule("batcher")([sample["image"] for sample in batch]).tensor
    autocast = precision.autocast(config.train.amp, device, training=False)
    return torch.no_grad()(autocast(lambda: peer(pixels)))


def _parts(
    model: Model, config: DictConfig, batch: Inputs, device: torch.device
) -> dict[str, dict[str, float]]:
    """Seconds of inference in each part. On a GPU the waits between parts add to them."""

    def clock() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    parts = {}
    for name in ("fused", "plain"):
        amp = precision.autocast(config.train.amp, device, training=False)
        for _ in range(2):  # the first warms up
            with ops.use_reference(name == "plain"), by_part(model, clock) as parts[name]:
                (amp(model.forward) if name == "fused" else model)(batch)
    return parts


def run(
    config: DictConfig,
    device: torch.device,
    dtype: torch.dtype,
    size: Sequence[int],
    batches: dict[str, int],
    compiled: bool,
) -> dict[str, Any]:
    """Prints the tables, and returns their figures.

    `batches` has the images of each task to time: "latency", "throughput" and "training".
    """
    measure.require_kernels(device)
    config.train.device, config.train.amp.enabled = str(device), dtype != torch.float32
    if config.train.amp.enabled:
        config.train.amp.dtype = str(dtype).removeprefix("torch.")
    machine, model = measure.machine(device, dtype), load_model(config).requires_grad_(False)
    one = _inputs(model, size, 1)
    with ops.use_reference(), flop_counter() as counter:
        model(one)
    flops, rows = counter.get_total_flops(), []
    for task, images in batches.items():
        print(f"timing {task}, {images} x {size[0]}x{size[1]}", file=sys.stderr)
        batch, training = _inputs(model, size, images), task == "training"
        torch.compiler.reset()
        ways = {name: way for name, way in WAYS.items() if compiled or not way.compiled}
        jobs = {name: _job(config, way, batch, device, training) for name, way in ways.items()}
        if isinstance(model, Detr) and not training and importlib.util.find_spec("transformers"):
            jobs[PEER] = _peer(model, config, batch, device)
        for name, seconds in measure.seconds(jobs, device, 5.0).items():
            share = images * flops / seconds / 1e9 / machine.matmul_gflops
            peak = measure.peak_bytes(jobs[name], device)
            rows.append(
                Row(task, name, images, seconds, peak, None if training or name == PEER else share)
            )
        del jobs
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    parts = _parts(model, config, one, device)
    print(f"\n{machine}\n{size[0]}x{size[1]}: {flops / 1e9:,.0f} GFLOP on the plain path", end="")
    print(f", and {weights / 1e6:,.0f} MB of weights beside the peaks below\n")
    _print_tables(rows, parts)
    figures = {"gflop": flops / 1e9, "weight_bytes": weights, "parts": parts}
    return {"machine": machine._asdict(), "rows": [row._asdict() for row in rows], **figures}


def _print_tables(rows: list[Row], parts: dict[str, dict[str, float]]) -> None:
    fused = {row.task: row.seconds for row in rows if row.way == "fused"}
    cells = [
        [
            f"{row.task}, batch {row.images}",
            row.way,
            f"{row.seconds * 1e3:,.1f}",
            f"{row.images / row.seconds:.3g}",
            f"{row.seconds / fused[row.task]:.2f}x",
            f"{row.matmul_share:.0%}" if row.matmul_share else "",
            f"{row.peak_bytes / 1e6:,.0f}",
        ]
        for row in rows
    ]
    headers = ["task", "way", "ms", "images/s", "over fused", "of matmul rate", "peak MB"]
    print(tabulate(cells, headers, "github", disable_numparse=True), end="\n\n")
    split = [
        [name, *(times.get(name, 0) * 1e3 for times in parts.values())] for name in parts["plain"]
    ]
    print(tabulate(split, ["ms of one image in", *parts], "github", floatfmt=",.1f"))


def chart(figures: dict[str, Any], path: Path) -> None:
    tasks = list(dict.fromkeys(row["task"] for row in figures["rows"]))
    figure = Figure(figsize=(7, 0.6 + 1.6 * len(tasks)), layout="constrained")
    figure.suptitle(f"{figures['machine']['hardware']}, {figures['machine']['dtype']}")
    for task, axes in zip(tasks, figure.subplots(len(tasks), squeeze=False)[:, 0], strict=True):
        rows = [row for row in figures["rows"] if row["task"] == task][::-1]
        bars = axes.barh([row["way"] for row in rows], [1e3 * row["seconds"] for row in rows])
        axes.bar_label(bars, fmt=" {:,.0f}")
        axes.margins(x=0.12)
        axes.set_xlabel(f"{task}: ms for a batch of {rows[0]['images']}")
    figure.savefig(path)
