"""Builds the kernels. Everything else about the package is in pyproject.toml."""

import os
import re
import shutil
import subprocess
from glob import glob
from pathlib import Path

import torch
from setuptools import Extension, find_packages, setup

# PyTorch's stable ABI: a library built against any version loads on 2.10 and later.
COMMON_FLAGS = ["-O3", "-DTORCH_TARGET_VERSION=0x020a000000000000"]
HOST_FLAGS = ["-g0", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"]
DEFAULT_ARCHITECTURES = "7.5;8.0;8.6;9.0+PTX"


def find_cuda_home() -> str | None:
    """Asks nvcc where its toolkit is: the one on the PATH may be a link or a wrapper script."""
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if nvcc is None:
        return None
    plan = subprocess.run([nvcc, "--dryrun", "-c", "none.cu"], capture_output=True, text=True)
    top = re.search(r"^#\$ TOP=(.+)$", plan.stderr, re.MULTILINE)
    return str(Path(top[1]).resolve() if top else Path(nvcc).parents[1])


def choose_cuda_home() -> str | None:
    """The toolkit to build with, if there is one that this PyTorch accepts."""
    if torch.version.cuda is None or os.environ.get("IMFA_BUILD_CUDA") == "0":
        return None
    home = os.environ.get("CUDA_HOME") or find_cuda_home()
    if home is None or not (nvcc := Path(home, "bin", "nvcc")).exists():
        return None
    major = torch.version.cuda.split(".")[0]
    if f"release {major}." not in subprocess.check_output([nvcc, "--version"], text=True):
        print(f"imfa: {nvcc} is not CUDA {major}, as PyTorch is; building the CPU kernels only")
        return None
    return home


if cuda_home := choose_cuda_home():
    os.environ["CUDA_HOME"] = cuda_home
    if not torch.cuda.is_available():
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", DEFAULT_ARCHITECTURES)

from torch.utils import cpp_extension  # noqa: E402  (it reads CUDA_HOME on import)


def library(device: str, sources: list[str], links: list[str], flags: list[str]) -> Extension:
    factory = cpp_extension.CUDAExtension if device == "cuda" else cpp_extension.CppExtension
    extension: Extension = factory(
        f"imfa.ops._{device}",
        sorted(sources),
        include_dirs=[str(Path("csrc").resolve())],
        depends=sorted(glob("csrc/*/*.h") + glob("csrc/*/*.cuh")),
        extra_compile_args={"cxx": COMMON_FLAGS + HOST_FLAGS, "nvcc": COMMON_FLAGS + flags},
    )
    extension.libraries = links  # only those that hold the stable ABI
    return extension


extensions = [library("cpu", ["csrc/cpu/module.cpp", *glob("csrc/*/cpu.cpp")], ["torch_cpu"], [])]
if cuda_home:
    sources = ["csrc/cuda/module.cpp", *glob("csrc/*/*.cu")]
    links = ["torch_cpu", "torch_cuda", "cudart"]
    extensions.append(library("cuda", sources, links, ["-DUSE_CUDA", "-lineinfo", "--threads=0"]))

configs = [f"imfa.{folder}".rstrip("/").replace("/", ".") for folder in glob("configs/[!_]*/")]
setup(
    packages=[*find_packages(include=["imfa*"]), "imfa.configs", *configs],
    package_dir={"imfa": "imfa", "imfa.configs": "configs"},
    ext_modules=extensions,
    cmdclass={"build_ext": cpp_extension.BuildExtension},
)
