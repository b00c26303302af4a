// Importing this module registers the CPU kernels with PyTorch.

// Nothing here uses PyTorch's ABI, and its copy of pybind11 refuses to compile under this macro.
#undef TORCH_TARGET_VERSION
#include <pybind11/pybind11.h>

#include "cpu/processor.h"

PYBIND11_MODULE(_cpu, module) {
  module.attr("compiler") = __VERSION__;
  module.attr("vector_bits") = 8 * imfa::cpu::vector_bytes();
}
