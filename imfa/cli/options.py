"""Arguments that several commands take."""

import argparse


def add_config_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--config-file",
        required=required,
        metavar="F",
        help="a config's path, a run's config.yaml, or a shipped config's name",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the config")
