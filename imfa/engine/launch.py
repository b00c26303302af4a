"""Starting one process for each device, on torch.distributed."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from imfa.engine.housekeeping import TERMINATED
from imfa.errors import UserError

Job = Callable[[], object]


class Cluster(NamedTuple):
    processes: int  # on each machine
    machines: int
    machine: int  # this one's rank
    url: str


def launch(job: Job, on_gpu: bool, cluster: Cluster) -> None:
    """Runs `job` in each process. Under torchrun, joins the processes that it has started."""
    if cluster.processes < 0 or not 0 <= cluster.machine < cluster.machines:
        raise UserError(
            "--num-gpus must not be negative, and --machine-rank must be from 0 to one less than"
            " --num-machines"
        )
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        _run(job, on_gpu, int(os.environ["LOCAL_RANK"]), "env://", -1, -1)
    elif cluster.processes * cluster.machines <= 1:
        job()
    else:
        _spawn(job, on_gpu, cluster)


def _spawn(job: Job, on_gpu: bool, cluster: Cluster) -> None:
    """Passes SIGTERM on, and reports a mistake once however many processes meet it."""
    if on_gpu and cluster.processes > torch.cuda.device_count():
        raise UserError(
            f"--num-gpus is {cluster.processes}, but there are {torch.cuda.device_count()}"
        )
    if cluster.url == "auto":
        if cluster.machines > 1:
            raise UserError("several machines need --dist-url tcp://HOST:PORT")
        with socket.create_server(("127.0.0.1", 0)) as free:
            cluster = cluster._replace(url=f"tcp://127.0.0.1:{free.getsockname()[1]}")
    errors = mp.get_context("spawn").SimpleQueue()
    children = mp.spawn(_child, (job, on_gpu, cluster, errors), cluster.processes, join=False)
    terminated = False

    def forward(*_: Any) -> None:
        nonlocal terminated
        terminated = True
        for child in children.processes:
            child.terminate()

    handler = signal.signal(signal.SIGTERM, forward)
    try:
        while not children.join(grace_period=5):
            pass
    except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
        if not errors.empty():
            raise UserError(errors.get()) from None
        if terminated or getattr(error, "exit_code", None) == TERMINATED:
            sys.exit(TERMINATED)
        if isinstance(error, mp.ProcessExitedException):
            raise UserError(str(error)) from None
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)


def _child(local: int, job: Job, on_gpu: bool, cluster: Cluster, errors: Any) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // cluster.processes))
    world, first = cluster.machines * cluster.processes, cluster.machine * cluster.processes
    try:
        _run(job, on_gpu, local, cluster.url, world, first + local)
    except (UserError, OSError) as error:
        errors.put(str(error))
        sys.exit(1)


def _run(job: Job, on_gpu: bool, local: int, url: str, world: int, rank: int) -> None:
    if on_gpu:
        torch.cuda.set_device(local)
    dist.init_process_group("nccl" if on_gpu else "gloo", url, world_size=world, rank=rank)
    job()
    dist.barrier()
    dist.destroy_process_group()
