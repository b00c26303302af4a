// PyTorch's current stream on a tensor's GPU, which is made current for as long as this lives.
#pragma once

#include "common/tensors.h"
#include "cuda/platform.cuh"

#define IMFA_KERNELS(library) STABLE_TORCH_LIBRARY_IMPL(imfa, CUDA, library)

namespace imfa {

class CudaQueue {
 public:
  explicit CudaQueue(const Tensor& tensor) : guard_(tensor.get_device_index()) {
    void* stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(tensor.get_device_index(), &stream));
    device.stream = static_cast<cudaStream_t>(stream);
  }

  cuda::Device device;

 private:
  torch::stable::accelerator::DeviceGuard guard_;
};

}  // namespace imfa
