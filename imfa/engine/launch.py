"""Starting one process for each device, on torch.distributed."""

import os
import socket
import sys
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from imfa.errors import UserError


def launch(
    job: Callable[[], object], on_gpu: bool, processes: int, machines: int, machine: int, url: str
) -> None:
    """Runs `job` in each process. Under torchrun, joins the processes that it has started."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        _run(job, on_gpu, int(os.environ["LOCAL_RANK"]), "env://", -1, -1)
    elif processes * machines <= 1:
        job()
    else:
        if on_gpu and processes > torch.cuda.device_count():
            raise UserError(f"--num-gpus is {processes}, but there are {torch.cuda.device_count()}")
        if url == "auto":
            if machines > 1:
                raise UserError("several machines need --dist-url tcp://HOST:PORT")
            with socket.create_server(("127.0.0.1", 0)) as free:
                url = f"tcp://127.0.0.1:{free.getsockname()[1]}"
        try:
            mp.spawn(_spawned, (job, on_gpu, url, processes, machines, machine), processes)
        except mp.ProcessExitedException as error:
            raise UserError(str(error)) from None


def _spawned(
    local: int,
    job: Callable[[], object],
    on_gpu: bool,
    url: str,
    processes: int,
    machines: int,
    machine: int,
) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    try:
        _run(job, on_gpu, local, url, machines * processes, machine * processes + local)
    except UserError as error:
        sys.exit(f"imfa: error: {error}")


def _run(
    job: Callable[[], object], on_gpu: bool, local: int, url: str, world: int, rank: int
) -> None:
    if on_gpu:
        torch.cuda.set_device(local)
    dist.init_process_group("nccl" if on_gpu else "gloo", url, world_size=world, rank=rank)
    job()
    dist.barrier()
    dist.destroy_process_group()
