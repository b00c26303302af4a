"""The `imfa` command. Each subcommand imports what it needs only when it runs."""

import argparse
import sys
from collections.abc import Sequence

from imfa.cli import benchmark, info
from imfa.errors import UserError

COMMANDS = {"benchmark": benchmark, "info": info}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("imfa", description="IMFA and imTED object detectors.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    options = parser.parse_args(arguments)
    try:
        COMMANDS[options.command].run(options)
    except UserError as error:
        sys.exit(f"imfa: error: {error}")
