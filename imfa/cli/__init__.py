"""The `imfa` command. Each subcommand imports what it needs only when it runs."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from imfa.cli import (
    analyze,
    benchmark,
    check_data,
    class_ap,
    export,
    fit_rejection,
    info,
    predict,
    train,
)
from imfa.errors import UserError, require_detectron2

COMMANDS = {
    "check-data": check_data,
    "train": train,
    "predict": predict,
    "export": export,
    "fit-rejection": fit_rejection,
    "benchmark": benchmark,
    "analyze": analyze,
    "class-ap": class_ap,
    "info": info,
}


def main(arguments: Sequence[str] | None = None) -> None:
    # PyTorch maps fresh pages for each large tensor, and huge ones fault far less often.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    parser = argparse.ArgumentParser("imfa", description="IMFA and imTED object detectors.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    options, rest = parser.parse_known_args(arguments)
    if not hasattr(options, "overrides") or any(word.startswith("-") for word in rest):
        parser.parse_args(arguments)  # reports whatever is left over
    else:
        options.overrides += rest  # overrides may stand on both sides of a flag
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if options.command not in ("benchmark", "info"):
            require_detectron2()
        COMMANDS[options.command].run(options)
    except (UserError, OSError) as error:
        sys.exit(f"imfa: error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
