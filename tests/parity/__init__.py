"""Outputs of the authors' released models on seeded weights, in float32 on a CPU.

Each folder has the names, shapes and spreads of a checkpoint in the authors' layout
(manifest.json), and what their code computes with it (expected.npz).
"""

from pathlib import Path

import numpy as np
import torch

import imfa
from tests.parity import seeded

HERE = Path(__file__).parent


def expected(case):
    with np.load(HERE / case / "expected.npz") as arrays:
        return {
            name: torch.from_numpy(array)
            if array.ndim and array.dtype.kind != "U"
            else array.tolist()
            for name, array in arrays.items()
        }


def weights(case):
    return seeded.state_dict(HERE / case / "manifest.json", expected(case)["seed"])


def model(case, folder, device, overrides=()):
    """Loaded as a user would, from a file in the authors' layout."""
    path = folder / "authors.pth"
    torch.save({"state_dict" if case.startswith("imted") else "model": weights(case)}, path)
    try:
        return imfa.load_model(case, path, [f"train.device={device}", *overrides])
    finally:
        path.unlink()


def close(actual, wanted, atol=0.0, rtol=0.0):
    actual, wanted = (torch.as_tensor(x).detach().cpu().double() for x in (actual, wanted))
    torch.testing.assert_close(actual, wanted, atol=atol, rtol=rtol)


def same_detections(found, wanted, score_tolerance, box_tolerance):
    """Returns the detection that matches each wanted one. Near ties may come in either order."""
    found = found.to("cpu")[: len(wanted["scores"])]
    distance = (wanted["boxes"][:, None] - found.pred_boxes.tensor).abs().amax(-1)
    distance[wanted["classes"][:, None] != found.pred_classes] = torch.inf
    nearest, match = distance.min(1)
    assert nearest.max() < box_tolerance
    close(found.scores[match], wanted["scores"], atol=score_tolerance)
    return match
