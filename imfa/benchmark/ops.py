"""`imfa benchmark ops`: checks that all ways of computing each operator agree, then times them."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from tabulate import tabulate
from torch import Tensor

from imfa.benchmark import measure
from imfa.benchmark.workloads import Outputs, Way, Workload, workloads

# Relative error of each output and gradient. In half precision both sides have rounded.
TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}
COLUMNS = {"eager": "eager", "plain": "best plain", "compiled": "compiled"}


class Row(NamedTuple):
    op: str
    size: str
    mode: str
    seconds: dict[str, float]
    peak_bytes: dict[str, int]
    error: float
    matmul_share: float | None

    def cells(self) -> list[str]:
        fused = self.seconds["fused"]
        others = [
            f"{self.seconds[name] * 1e3:.4g} ({self.seconds[name] / fused:.1f}x)"
            if name in self.seconds
            else ""
            for name in COLUMNS
        ]
        share = f" ({self.matmul_share:.0%})" if self.matmul_share else ""
        memory = " / ".join(f"{size / 1e6:.1f}" for size in self.peak_bytes.values())
        return [self.op, self.size, self.mode, f"{fused * 1e3:.4g}{share}", *others, memory]


def _job(way: Way, grads: Sequence[Tensor] | None) -> Outputs:
    def forward() -> Sequence[Tensor]:
        with torch.no_grad():
            return way.run()

    def both() -> Sequence[Tensor]:
        return torch.autograd.grad(way.run(), way.leaves, grads, materialize_grads=True)

    return forward if grads is None else both


def _disagreement(workload: Workload, jobs: dict[str, Outputs], dtype: torch.dtype) -> float:
    """The fused way's error. Stops if any way's is too large."""
    oracle = "eager 0"
    if dtype != torch.float32 and workload.eager_rounds_coordinates:
        oracle, jobs = "plain", {"plain": jobs["plain"], "fused": jobs["fused"]}
    truths = [truth.float() for truth in jobs[oracle]()]
    errors = {}
    for name in [name for name in jobs if name != oracle]:
        pairs = zip(jobs[name](), truths, strict=True)
        each = [(x.float() - truth).norm() / truth.norm().clamp(min=1) for x, truth in pairs]
        errors[name] = torch.stack(each).max().item()
        if not errors[name] <= TOLERANCES[dtype]:
            raise ArithmeticError(
                f"{workload.op} ({workload.size}): {name} is off by {errors[name]:.1e}"
            )
    return errors["fused"]


def _fastest(times: dict[str, float]) -> dict[str, str]:
    """The fastest way of each kind, where "eager 0" and "eager 1" are of the kind "eager"."""
    slowest_first = sorted(times, key=times.__getitem__, reverse=True)
    return {name.split()[0]: name for name in slowest_first}


def _rows(workload: Workload, machine: measure.Machine, compiled: bool, budget: float) -> list[Row]:
    with torch.no_grad():
        grads = [torch.randn_like(out) for out in workload.fused.run()]
    device, dtype = grads[0].device, grads[0].dtype
    ways = {"fused": workload.fused} | {f"eager {i}": way for i, way in enumerate(workload.eager)}
    if workload.plain:
        ways["plain"] = workload.plain

    rows = []
    for mode, passes, upstream in [("forward", 1, None), ("+ backward", 3, grads)]:
        jobs = {name: _job(way, upstream) for name, way in ways.items()}
        if compiled:
            torch.compiler.reset()
            eager = {name: job for name, job in jobs.items() if name.startswith("eager")}
            layout = ways[_fastest(measure.seconds(eager, device, 0))["eager"]]
            way = layout._replace(run=torch.compile(layout.run, dynamic=False))
            jobs["compiled"] = _job(way, upstream)
        error = _disagreement(workload, jobs, dtype)
        timings = {mode: measure.seconds(jobs, device, budget)}
        chosen = _fastest(timings[mode])
        peaks = {
            kind: measure.peak_bytes(jobs[chosen[kind]], device)
            for kind in ("fused", *COLUMNS)
            if kind in chosen
        }
        if device.type == "cuda":
            graphs = {
                name: measure.graphed(job)
                for name, job in jobs.items()
                if not ways.get(name, workload.eager[0]).synchronizes
            }
            timings[f"{mode}, graph"] = measure.seconds(graphs, device, budget)
            del graphs
        for label, times in timings.items():
            share = passes * workload.flops / times["fused"] / 1e9 / machine.matmul_gflops
            kinds = {kind: times[name] for kind, name in _fastest(times).items()}
            shown = peaks if label == mode else {}
            rows.append(Row(workload.op, workload.size, label, kinds, shown, error, share or None))
    return rows


def run(
    device: torch.device, dtype: torch.dtype, *, quick: bool, compiled: bool, only: str = ""
) -> dict[str, Any]:
    """Prints the table, and returns its figures. `only` starts an operator's name."""
    measure.require_kernels(device)
    torch.backends.cudnn.allow_tf32 = False
    machine = measure.machine(device, dtype)
    rows: list[Row] = []
    for build in workloads(device, quick):
        workload = build(device, dtype)
        if workload.op.startswith(only):
            print(f"timing {workload.op}, {workload.size}", file=sys.stderr)
            budget = 0.1 if device.type == "cuda" or quick else 0.7
            rows += (new := _rows(workload, machine, compiled, budget))
            for row in new:  # a long run shows its figures as they come
                print("   ", "  ".join(filter(None, row.cells()[2:-1])), file=sys.stderr)
    headers = ["op", "size", "pass", "fused", *COLUMNS.values(), "peak MB, in that order"]
    print(f"\n{machine}\n")
    print(tabulate([row.cells() for row in rows], headers, "github", disable_numparse=True))
    print(
        "\nMedian milliseconds. (x): time over the fused time. (%): share of the matrix-product"
        "\nrate. Eager is the authors' formulation in its faster layout, and compiled is"
        "\ntorch.compile of that. The results were checked to agree before they were timed."
    )
    return {"machine": machine._asdict(), "rows": [row._asdict() for row in rows]}
