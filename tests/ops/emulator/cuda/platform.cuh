// Stands in for csrc/cuda/platform.cuh and CUDA's built-ins, so the kernels compile for the host.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "fibers.h"

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

using std::max;
using std::min;

inline void __syncwarp() { emulator::sync_warp(); }
inline void __syncthreads() { emulator::wait(emulator::block.barrier, blockDim.x); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

template <class T>
T __shfl_sync(unsigned, T value, int source) {
  return emulator::exchange(value)[source % 32];
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  return emulator::exchange(value)[threadIdx.x % 32 ^ mask];
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const bool* votes = emulator::exchange(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned{votes[lane]} << lane;
  return bits;
}

namespace imfa::cuda {

using Half = c10::Half;
using BFloat16 = c10::BFloat16;

struct Device {};

inline float widen(float x) { return x; }

template <class T>
void narrow(float x, T& out) {
  out = x;
}

template <class T>
uint32_t narrow_pair(float low, float high) {
  return T(low).x | uint32_t{T(high).x} << 16;
}

inline std::vector<float> shared_memory;
inline float* dynamic_shared() { return shared_memory.data(); }

// The fragment layouts are those of the PTX manual's ldmatrix and mma.m16n8k16.
template <bool kTransposed>
void load_matrices(uint32_t (&out)[4], const void* row) {
  std::array<uint16_t, 8> mine;
  std::memcpy(mine.data(), row, sizeof mine);
  const auto* rows = emulator::exchange(mine);
  const int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    const auto at = [&](int step) -> uint32_t {
      return kTransposed ? rows[8 * i + pair + step][group] : rows[8 * i + group][pair + step];
    };
    out[i] = at(0) | at(1) << 16;
  }
}

template <class T>
void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  const auto* lanes = emulator::exchange(std::array<uint32_t, 6>{a[0], a[1], a[2], a[3], b0, b1});
  const auto at = [&](int line, int k, int slot) -> float {
    return T(uint16_t(lanes[line % 8 * 4 + k % 8 / 2][slot] >> k % 2 * 16), T::from_bits());
  };
  for (int i = 0; i < 4; ++i) {
    const int row = threadIdx.x % 32 / 4 + i / 2 * 8, column = threadIdx.x % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k) c[i] += at(row, k, row / 8 + k / 8 * 2) * at(column, k, 4 + k / 8);
  }
}

template <class Job>
void enqueue(Device, void (*kernel)(Job), unsigned blocks, int threads, size_t shared_bytes,
             const Job& job) {
  static bool reversed = false;
  emulator::block.body = [&] { kernel(job); };
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    shared_memory = std::vector<float>(shared_bytes / sizeof(float), NAN);
    emulator::run_block(threads, reversed = !reversed);
  }
}

}  // namespace imfa::cuda
