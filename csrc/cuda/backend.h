// What the bindings need to know to run a kernel on a GPU.
#pragma once

#include "cuda/queue.h"

namespace imfa {

struct CudaBackend : CudaQueue {
  // Column sums are split into at most this many parts, which is enough to fill a large GPU.
  static constexpr int kParts = 1024;

  using CudaQueue::CudaQueue;

  template <class Body>
  static void dispatch(const Tensor& tensor, const Body& body) {
    if (tensor.scalar_type() == ScalarType::Half) return body(Type<cuda::Half>{});
    if (tensor.scalar_type() == ScalarType::BFloat16) return body(Type<cuda::BFloat16>{});
    STD_TORCH_CHECK(tensor.scalar_type() == ScalarType::Float,
                    "imfa: the CUDA kernels take float32, float16 and bfloat16");
    body(Type<float>{});
  }
};

}  // namespace imfa
