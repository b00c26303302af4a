"""Create the development environment from conda-forge, with no conda installed.

usage: create_env.py PREFIX

Detectron2 is not on PyPI, so it and everything linked to it come from conda-forge.
"""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

SPECS = Path(__file__).with_name("environment.txt")


async def create(prefix: Path) -> None:
    specs = [line for line in SPECS.read_text().splitlines() if line and not line.startswith("#")]
    packages = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(packages, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]).resolve()))
