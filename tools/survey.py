"""Time each shipped model through imfa.Predictor, or the reader and the evaluator as data grows.

THP_MEM_ALLOC_ENABLE=1 python tools/survey.py models [NAME ...]
python tools/survey.py data [IMAGES ...]
"""

import json
import resource
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import imfa
from imfa.analysis import flop_counter
from imfa.benchmark.measure import machine
from imfa.checkpoints import write_checkpoint
from imfa.config import changed_keys, load_config, shipped_configs
from imfa.data import load_dataset
from imfa.evaluation import DetectionEvaluator

TRAINING_ONLY = ("model.classes", "dims.dropout")
SIZES = ((192, 320), (800, 1333))
PATIENCE = 2.0  # seconds for one picture, beyond which eight are timed only for a named model
CLASSES, OBJECTS, DETECTIONS = 80, 7.3, 100  # in each image, as in COCO


def seconds(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def distinct_models() -> list[str]:
    """Without those that differ from an earlier one in their training alone."""
    kept: list[str] = []
    configs = {name: load_config(name) for name in shipped_configs() if "tiny" not in name}
    for name, config in configs.items():
        shaping = ("dims.", "model.", "data.crop_size")
        changes = (changed_keys(configs[other], config) for other in kept)
        if all(any(k.startswith(shaping) and k not in TRAINING_ONLY for k in c) for c in changes):
            kept.append(name)
    return kept


def time_model(name: str, folder: Path, rate: float, patient: bool) -> list[str]:
    """Milliseconds for each picture. With two classes, random weights fill imTED's mask head."""
    config = load_config(name, [] if "prtr" in name else ["model.classes=[a,b]"])
    write_checkpoint(folder / "random.pth", imfa.load_model(config), {})
    cells = []
    for size in SIZES:
        resize = [f"data.test_size={size[0]}"] * ("test_size" in config.data)
        predictor = imfa.Predictor(config, folder / "random.pth", resize, detector=None)
        pixels = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
        predictor.model.requires_grad_(False)  # PyTorch's counter trips over views of parameters
        with flop_counter() as counter:
            predictor(pixels)
        predictor.batch_size = 8
        one = seconds(partial(predictor, pixels))
        eight = (patient or one < PATIENCE) and seconds(partial(predictor, [pixels] * 8)) / 8
        cells += [f"{one * 1e3:,.0f}", f"{eight * 1e3:,.0f}" if eight else "-"]
    return [*cells, f"{counter.get_total_flops() / one / 1e9 / rate:.0%}"]


def time_data(images: int) -> str:
    rng, count = np.random.default_rng(0), round(OBJECTS * images)
    boxes = rng.uniform(1, 30, (count, 4)).round(2)
    owners, classes = rng.integers(images, size=count), rng.integers(CLASSES, size=count)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "labels.json")
        Image.new("RGB", (64, 64)).save(path.with_suffix(".jpg"))
        for number in range(images):
            Path(folder, f"{number}.jpg").symlink_to(path.with_suffix(".jpg"))
        notes = zip(owners.tolist(), classes.tolist(), boxes.tolist(), strict=True)
        contents = {
            "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(images)],
            "annotations": [{"image_id": i, "category_id": c, "bbox": b} for i, c, b in notes],
            "categories": [{"id": n, "name": str(n)} for n in range(CLASSES)],
        }
        path.write_text(json.dumps(contents))
        del contents
        tracemalloc.start()
        dataset = load_dataset(str(path))
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        loading = f"{seconds(lambda: load_dataset(str(path))):.1f} | {peak:,.0f}"
    before = _resident()
    # Every object is found roughly, and the rest of the detections are strays of ten classes.
    picks = np.resize(np.arange(count), DETECTIONS * images)
    stray = (np.arange(len(picks)) >= count) * rng.integers(10, size=len(picks))
    rough = boxes[picks] + rng.normal(0, 1, (len(picks), 4)).clip(-0.9)
    columns = owners[picks], (classes[picks] + stray) % CLASSES, rng.random(len(picks)), rough
    keys = "image_id", "category_id", "score", "bbox"
    found = [
        dict(zip(keys, x, strict=True)) for x in zip(*(c.tolist() for c in columns), strict=True)
    ]
    evaluating = seconds(lambda: DetectionEvaluator(dataset, dataset.classes).evaluate(found))
    return (
        f"| {images:,} | {count:,} | {loading} | {evaluating:.1f} | {_resident() - before:,.0f} |"
    )


def _resident() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


if __name__ == "__main__":
    subject, *chosen = sys.argv[1:] or sys.exit(__doc__)
    if subject == "data":
        print("| Images | Objects | Loading, s | MB | Evaluating, s | MB |")
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # each has its own peak
            for row in pool.map(time_data, list(map(int, chosen)) or [5000, 30_000, 118_000]):
                print(row, flush=True)
    else:
        print(limits := machine(torch.device("cpu"), torch.float32))
        print("| Config | 192x320 | Batch 8 | 800x1333 | Batch 8 | Of the rate |")
        with tempfile.TemporaryDirectory() as scratch:
            for name in chosen or distinct_models():
                cells = time_model(name, Path(scratch), limits.matmul_gflops, bool(chosen))
                print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
