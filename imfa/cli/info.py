"""Show what was built and what will be used."""

import argparse
import platform
from importlib import metadata


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def run(options: argparse.Namespace) -> None:
    from tabulate import tabulate

    from imfa.devices import choose_device, hardware
    from imfa.ops import backend

    rows = {"python": platform.python_version()}
    rows |= {
        name: _version(name) for name in ("imfa", "torch", "torchvision", "detectron2", "timm")
    }
    for name, library in backend.libraries.items():
        if isinstance(library, ImportError):
            built = f"not loaded ({library})"
        elif name == "cpu":
            built = f"{library.vector_bits}-bit vectors, compiler {library.compiler}"
        else:
            architectures = " ".join(f"sm_{number}" for number in library.architectures)
            built = f"CUDA {library.cuda_version}, {architectures}"
        rows[f"{name} kernels"] = built
    device = choose_device("auto")
    fused = backend.fused_enabled() and not isinstance(backend.libraries[device.type], ImportError)
    rows["device"] = f"{device} ({hardware(device)})"
    rows["operators"] = "fused kernels" if fused else "PyTorch references"
    print(tabulate(rows.items(), tablefmt="plain", disable_numparse=True))
