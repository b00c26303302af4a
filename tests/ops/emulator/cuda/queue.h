// Stands in for csrc/cuda/queue.h: the CUDA kernels become torch.ops.emulated, on CPU tensors.
#pragma once

#include "common/tensors.h"
#include "cuda/platform.cuh"

#define IMFA_KERNELS(library) STABLE_TORCH_LIBRARY_IMPL(emulated, CPU, library)

namespace imfa {

struct CudaQueue {
  explicit CudaQueue(const Tensor&) {}

  cuda::Device device;
};

}  // namespace imfa
