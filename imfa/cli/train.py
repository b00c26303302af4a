"""Train, resume or evaluate a model."""

import argparse
from functools import partial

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
    from imfa.engine.launch import launch

    if options.eval_only:
        options.overrides = with_trained_weights(options.config_file, options.overrides)
    config = load_config(options.config_file, options.overrides)
    on_gpu = choose_device(config.train.device).type == "cuda"
    machines = options.num_machines, options.machine_rank, options.dist_url
    launch(partial(_job, options), on_gpu, options.num_gpus, *machines)


def _job(options: argparse.Namespace) -> None:
    """Loads the config again, as a process cannot be sent one."""
    from imfa.config import load_config
    from imfa.engine import runs

    config = load_config(options.config_file, options.overrides)
    if options.eval_only:
        runs.evaluate(config, options.resume)
    else:
        runs.train(config, options.resume, options.overwrite)
