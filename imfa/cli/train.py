"""Train, resume or evaluate a model."""

import argparse
from typing import Any

from imfa.cli.options import add_config_arguments, with_trained_weights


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
    from imfa.config import load_config
    from imfa.devices import choose_device
    from imfa.engine.launch import Cluster, launch

    if options.eval_only:
        options.overrides = with_trained_weights(options.config_file, options.overrides)
    config = load_config(options.config_file, options.overrides)
    on_gpu = choose_device(config.train.device).type == "cuda"
    cluster = Cluster(
        options.num_gpus, options.num_machines, options.machine_rank, options.dist_url
    )
    launch(_Job(options, config), on_gpu, cluster)


class _Job:
    """A config runs once in each process, as it may register data sets there."""

    def __init__(self, options: argparse.Namespace, config: Any = None) -> None:
        self.options, self.config = options, config

    def __reduce__(self) -> tuple[Any, ...]:
        return _Job, (self.options,)

    def __call__(self) -> None:
        from imfa.config import load_config
        from imfa.engine import runs

        options = self.options
        config = self.config or load_config(options.config_file, options.overrides)
        if options.eval_only:
            runs.evaluate(config, options.resume)
        else:
            runs.train(config, options.resume, options.overwrite)
