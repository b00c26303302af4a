"""Train, resume or evaluate a model."""

import argparse
from typing import Any

from imfa.cli.options import add_config_arguments, named_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--eval-only", action="store_true", help="evaluate train.init_checkpoint")
    used = parser.add_mutually_exclusive_group()
    used.add_argument("--resume", action="store_true", help="go on from the latest checkpoint")
    used.add_argument("--overwrite", action="store_true", help="replace an earlier run's files")
    parser.add_argument("--num-gpus", type=int, default=1, help="processes on each machine")
    parser.add_argument("--num-machines", type=int, default=1)
    parser.add_argument("--machine-rank", type=int, default=0)
    parser.add_argument("--dist-url", default="auto", help="tcp://HOST:PORT of the first machine")


def run(options: argparse.Namespace) -> None:
    from imfa.devices import choose_device
    from imfa.engine.launch import Cluster, launch

    job = _Job(options)
    on_gpu = choose_device(job.config.train.device).type == "cuda"
    cluster = Cluster(
        options.num_gpus, options.num_machines, options.machine_rank, options.dist_url
    )
    launch(job, on_gpu, cluster)


class _Job:
    """A config runs once in each process, as it may register data sets there."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.config = named_config(options.config_file, options.overrides, options.eval_only)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Job, (self.options,)

    def __call__(self) -> None:
        from imfa.engine import runs

        if self.options.eval_only:
            runs.evaluate(self.config, self.options.resume)
        else:
            runs.train(self.config, self.options.resume, self.options.overwrite)
