"""Early rejection's AP against time, as a table, JSON and a plot."""

import logging
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from tabulate import tabulate

from imfa.files import write_json

logger = logging.getLogger(__name__)


class Point(NamedTuple):
    threshold: float
    kept: float  # the share of RoIs
    ap: float
    box_head_ms: float
    model_ms: float


def report(points: list[Point], chosen: Point, machine: str, output: Path) -> None:
    exact = points[0]
    rows = [
        [
            *(f"{p.threshold:.4f}", f"{p.kept:.0%}", f"{p.ap:.2f}", f"{p.box_head_ms:.1f}"),
            *(f"{exact.box_head_ms / p.box_head_ms:.2f}x", f"{exact.model_ms / p.model_ms:.2f}x"),
            "chosen" * (p is chosen),
        ]
        for p in points
    ]
    headers = ["threshold", "RoIs kept", "box AP", "box head, ms", "its speed", "model's speed", ""]
    logger.info(f"\n{tabulate(rows, headers, disable_numparse=True)}\n")
    figures = {"machine": machine, "chosen": chosen.threshold}
    write_json(output / "rejection.json", figures | {"points": [p._asdict() for p in points]}, 1)

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([p.model_ms for p in points], [p.ap for p in points], "o-")
    for point, label in ((exact, "exact"), (chosen, "chosen")):
        axes.plot(point.model_ms, point.ap, "s", markersize=10, label=label)
    axes.set(xlabel=f"ms for an image, on {machine}", ylabel="box AP")
    axes.legend()
    figure.savefig(output / "rejection.png")
    logger.info(f"Use it with --config-file {output / 'config.yaml'}; see also rejection.png there")
