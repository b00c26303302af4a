"""Show each class's AP against its number of training objects, for one or more runs."""

import argparse
from pathlib import Path

from imfa.errors import UserError
from imfa.files import read_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a finished run's output folder")
    parser.add_argument("--task", choices=["bbox", "segm"], default="bbox")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw it, as .png or .svg")


def points(run: str, task: str) -> list[tuple[str, int, float]]:
    """Each evaluated class's name, training objects and AP, rarest first."""
    from imfa.engine.folder import RunFolder

    folder = RunFolder(run)
    counts, results = read_json(folder.class_counts), read_json(folder.results)
    if task not in results:
        raise UserError(f"{folder.results} has no {task} results")
    rows = [(name, count, results[task].get(f"AP-{name}")) for name, count in counts.items()]
    return sorted((row for row in rows if row[2] is not None), key=lambda row: row[1])


def run(options: argparse.Namespace) -> None:
    from matplotlib.figure import Figure
    from tabulate import tabulate

    runs = {name: points(name, options.task) for name in options.runs}
    rows = [
        (name, label, str(count), f"{ap:.1f}") for name in runs for label, count, ap in runs[name]
    ]
    print(tabulate(rows, ["run", "class", "training objects", "AP"], disable_numparse=True))
    if options.plot:
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        marks = [
            axes.scatter([p[1] for p in found], [p[2] for p in found]) for found in runs.values()
        ]
        axes.set(
            xscale="symlog", xlabel="training objects of the class", ylabel=f"{options.task} AP"
        )
        for label in axes.legend(marks, list(runs)).get_texts():
            label.set_parse_math(False)
        figure.savefig(options.plot)
