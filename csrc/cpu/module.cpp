// Importing this module registers the CPU kernels with PyTorch.
#include <pybind11/pybind11.h>

#include "cpu/simd.h"

PYBIND11_MODULE(_cpu, module) {
  module.attr("compiler") = __VERSION__;
  module.attr("vector_bits") = 8 * imfa::cpu::vector_bytes();
}
