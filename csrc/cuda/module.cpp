// Importing this module registers the CUDA kernels with PyTorch.

// Nothing here uses PyTorch's ABI, and its copy of pybind11 refuses to compile under this macro.
#undef TORCH_TARGET_VERSION
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cuda/build.h"

PYBIND11_MODULE(_cuda, module) {
  module.attr("cuda_version") = imfa::cuda::toolkit_version();
  module.attr("architectures") = imfa::cuda::architectures();
}
