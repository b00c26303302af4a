// What the bindings need to know to run a kernel on the CPU.
#pragma once

#include "common/tensors.h"
#include "cpu/simd.h"

#define IMFA_KERNELS(library) STABLE_TORCH_LIBRARY_IMPL(imfa, CPU, library)

namespace imfa {

struct CpuBackend {
  // Column sums are split into at most this many parts, whatever the number of threads.
  static constexpr int kParts = 16;

  cpu::Device device;

  explicit CpuBackend(const Tensor&) {}

  template <class Body>
  static void dispatch(const Tensor& tensor, const Body& body) {
    if (tensor.scalar_type() == ScalarType::Double) return body(Type<double>{});
    STD_TORCH_CHECK(tensor.scalar_type() == ScalarType::Float,
                    "imfa: the CPU kernels take float32 and float64");
    body(Type<float>{});
  }
};

}  // namespace imfa
