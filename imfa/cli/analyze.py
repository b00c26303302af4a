"""Count a model's parameters and FLOPs by part."""

import argparse

from imfa.cli.options import add_config_arguments, add_size_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_size_argument(parser)


def run(options: argparse.Namespace) -> None:
    from tabulate import tabulate

    from imfa.analysis import analyze, default_size
    from imfa.config import load_config

    config = load_config(options.config_file, options.overrides)
    height, width = size = options.size or default_size(config)
    rows = [(name, count, work / 1e9) for name, count, work in analyze(config, size)]
    print(tabulate(rows, ["part", "parameters", "GFLOPs"], intfmt=",", floatfmt=".2f"))
    print(f"\nOne {height}x{width} input. As in the papers, a multiply-add is one FLOP.")
