"""Time, memory, and the limits of the machine."""

import itertools
import os
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from imfa.devices import hardware
from imfa.errors import UserError
from imfa.ops import backend
from imfa.ops.linear import linear

Job = Callable[[], object]


class Machine(NamedTuple):
    hardware: str
    torch: str
    dtype: str
    matmul_gflops: float
    copy_gbps: float  # bytes read and written

    def __str__(self) -> str:
        return (
            f"{self.hardware}, torch {self.torch}, {self.dtype}: matrix products"
            f" {self.matmul_gflops:,.0f} GFLOP/s, copies {self.copy_gbps:,.0f} GB/s"
        )


def require_kernels(device: torch.device) -> None:
    """A benchmark must not time the references under the kernels' name."""
    with warnings.catch_warnings(action="error", category=backend.FallbackWarning):
        try:
            if not backend.has_kernels(torch.empty(0, device=device)):
                raise UserError(f"no kernels run on {device}, or IMFA_REFERENCE turned them off")
        except backend.FallbackWarning as cause:
            raise UserError(str(cause)) from None


def _elapsed(job: Job, calls: int, device: torch.device) -> float:
    """Seconds for each of `calls` calls in a row."""
    if device.type != "cuda":
        began = time.perf_counter()
        for _ in range(calls):
            job()
        return (time.perf_counter() - began) / calls
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    for _ in range(calls):
        job()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls


def seconds(jobs: Mapping[str, Job], device: torch.device, budget: float) -> dict[str, float]:
    """Each job's median time. The jobs take turns, so that drift and noise hit them alike."""

    def warm(job: Job) -> float:
        """CUDA graphs are recorded on later calls. One call is enough for a slow job on a CPU."""
        if (once := _elapsed(job, 1, device)) > 1 and device.type == "cpu":
            return once
        return min(_elapsed(job, 1, device) for _ in range(3))

    first = {name: warm(job) for name, job in jobs.items()}
    if not budget:  # a first guess will do
        return first
    rounds = max(3, min(15, int(budget / max(first.values()))))
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            samples[name].append(_elapsed(job, max(1, int(budget / rounds / first[name])), device))
    return {name: statistics.median(times) for name, times in samples.items()}


def graphed(job: Job) -> Job:
    """The job as a CUDA graph, whose replay has no Python or launch overhead."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        job()
    with torch.cuda.graph(graph, stream=stream):
        job()
    return graph.replay


def peak_bytes(job: Job, device: torch.device) -> int:
    """The most that the job holds from PyTorch's allocator at once, its results included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "5")
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as trace:
        job()
    assert trace.profiler is not None and trace.profiler.kineto_results is not None
    events = [e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes, initial=0))


def machine(device: torch.device, dtype: torch.dtype) -> Machine:
    """The matrix-product rate is the best of `torch.mm` and our `linear`, at two shapes."""
    side = 8192 if device.type == "cuda" else 2048
    a, b = torch.randn(2, side, side, device=device, dtype=dtype)
    source, target = torch.ones(2, 16 * side * side, device=device, dtype=torch.uint8)
    # A side of 2^n can crowd a few of the cache's sets.
    c, d = torch.randn(2, side - 48, side // 4, device=device, dtype=dtype)
    jobs = {
        "mm": lambda: a @ b.T,
        "linear": lambda: linear(a, b),
        "tall": lambda: linear(c, d),
        "copy": lambda: target.copy_(source),
    }
    times = seconds(jobs, device, 0.5)
    work = {"mm": side**3, "linear": side**3, "tall": c.numel() * len(d)}
    return Machine(
        hardware(device),
        torch.__version__,
        str(dtype).removeprefix("torch."),
        max(2 * work[name] / times[name] for name in work) / 1e9,
        2 * source.numel() / times["copy"] / 1e9,
    )
