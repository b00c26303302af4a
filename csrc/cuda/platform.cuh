// Everything the CUDA kernels use that is not C++ or a warp primitive: half types, tensor cores
// and launches. The host emulator in tests/ replaces this header and cuda/queue.h.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace imfa::cuda {

using Half = __half;
using BFloat16 = __nv_bfloat16;

// Selects the CUDA overload of a kernel.
struct Device {
  cudaStream_t stream;
};

__device__ inline float widen(float x) { return x; }
__device__ inline float widen(Half x) { return __half2float(x); }
__device__ inline float widen(BFloat16 x) { return __bfloat162float(x); }

__device__ inline void narrow(float x, float& out) { out = x; }
__device__ inline void narrow(float x, Half& out) { out = __float2half_rn(x); }
__device__ inline void narrow(float x, BFloat16& out) { out = __float2bfloat16_rn(x); }

// Two 16-bit numbers in a register, in one instruction.
template <class T>
__device__ uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<T, Half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

__device__ inline float* dynamic_shared() {
  extern __shared__ __align__(16) float memory[];
  return memory;
}

// Four 8x8 matrices of 16-bit numbers from shared memory. Lane l names row l % 8 of matrix l / 8.
template <bool kTransposed>
__device__ void load_matrices(uint32_t (&out)[4], const void* row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(address)
                 : "memory");
  }
}

// c[16x8] += a[16x16] b[16x8] across a warp, in PTX's m16n8k16 fragment layout. Needs sm_80.
template <class T>
__device__ void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
#define IMFA_MMA(type)                                                      \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Half>) {
    IMFA_MMA("f16");
  } else {
    IMFA_MMA("bf16");
  }
#undef IMFA_MMA
#else
  __trap();
#endif
}

template <class Job>
void enqueue(Device device, void (*kernel)(Job), unsigned blocks, int threads, size_t shared_bytes,
             const Job& job) {
  kernel<<<blocks, threads, shared_bytes, device.stream>>>(job);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(std::string("imfa: launch failed: ") + cudaGetErrorString(error));
  }
}

}  // namespace imfa::cuda
