"""Rebuild the weights and the image of a parity case from seeds, so neither has to be stored.

A manifest maps each checkpoint key to {"shape", "mean", "std"} (optionally "dtype"), or to
{"same_as": key} where the checkpoint stores one tensor under two names. NumPy's legacy
RandomState is used because its stream is frozen across NumPy versions.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import torch


def state_dict(manifest: str | Path, seed: int) -> dict[str, torch.Tensor]:
    entries = json.loads(Path(manifest).read_text())
    weights = {}
    for key, entry in entries.items():
        if "same_as" not in entry:
            rng = np.random.RandomState(zlib.crc32(f"{seed}:{key}".encode()))
            values = entry["mean"] + entry["std"] * rng.standard_normal(entry["shape"])
            weights[key] = torch.from_numpy(np.asarray(values, entry.get("dtype", "float32")))
    return {key: weights[entry.get("same_as", key)] for key, entry in entries.items()}


def image(height: int, width: int, seed: int) -> torch.Tensor:
    """An RGB uint8 picture [3, H, W]: rectangles of many sizes under mild noise."""
    rng = np.random.RandomState(seed)
    canvas = np.full((3, height, width), 128.0)
    for size in np.geomspace(0.6, 0.02, 60):
        h, w = (max(2, int(side * size * rng.uniform(0.5, 1.0))) for side in (height, width))
        top, left = rng.randint(height - h + 1), rng.randint(width - w + 1)
        canvas[:, top : top + h, left : left + w] = rng.uniform(0, 255, (3, 1, 1))
    canvas += rng.normal(0, 8, canvas.shape)
    return torch.from_numpy(canvas.clip(0, 255).astype("uint8"))
