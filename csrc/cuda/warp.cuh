// Warps, wide loads and launch geometry. Most kernels give a warp one row of channels, in which
// each lane takes V adjacent channels at a time.
#pragma once

#include <climits>

#include "common/maps.h"
#include "cuda/platform.cuh"

namespace imfa::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kBlockWarps = 4;
constexpr int kBlockThreads = kBlockWarps * kWarp;

__device__ inline int lane() { return threadIdx.x % kWarp; }
__device__ inline int warp_in_block() { return threadIdx.x / kWarp; }
__device__ inline int warps_in_block() { return blockDim.x / kWarp; }
__device__ inline int warp_in_grid() { return blockIdx.x * warps_in_block() + warp_in_block(); }

template <class T>
__device__ T from_lane(T value, int source) {
  return __shfl_sync(kAllLanes, value, source);
}

// The sum over each group of kLanes adjacent lanes.
template <int kLanes = kWarp>
__device__ float warp_sum(float value) {
#pragma unroll
  for (int step = kLanes / 2; step; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T values[V];
};

// V adjacent channels in registers, as float32.
template <int V>
struct Floats {
  float values[V];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  __device__ void add(const Floats& other, float weight = 1) {
#pragma unroll
    for (int i = 0; i < V; ++i) values[i] += weight * other[i];
  }

  __device__ float total() const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < V; ++i) sum += values[i];
    return sum;
  }
};

// function(i) for each of V channels.
template <int V, class Function>
__device__ Floats<V> each(const Function& function) {
  Floats<V> out;
#pragma unroll
  for (int i = 0; i < V; ++i) out[i] = function(i);
  return out;
}

template <int V, class T>
__device__ Floats<V> load(const T* data) {
  const Pack<T, V> pack = *reinterpret_cast<const Pack<T, V>*>(data);
  return each<V>([&](int i) { return widen(pack.values[i]); });
}

template <int V, class T>
__device__ void store(T* data, const Floats<V>& floats) {
  if constexpr (sizeof(T) == 2 && V > 1) {
    Pack<uint32_t, V / 2> pack;
#pragma unroll
    for (int i = 0; i < V / 2; ++i)
      pack.values[i] = narrow_pair<T>(floats[2 * i], floats[2 * i + 1]);
    *reinterpret_cast<decltype(pack)*>(data) = pack;
  } else {
    Pack<T, V> pack;
#pragma unroll
    for (int i = 0; i < V; ++i) narrow(floats[i], pack.values[i]);
    *reinterpret_cast<decltype(pack)*>(data) = pack;
  }
}

// Channels in 16 bytes.
template <class T>
constexpr int kWide = 16 / sizeof(T);

template <class... T>
bool aligned(const T*... pointers) {
  return ((reinterpret_cast<uintptr_t>(pointers) % 16 == 0) && ...);
}

// Whether every cell of a map can be read 16 bytes at a time.
template <class T>
bool is_wide(const Map<T>& map) {
  const int64_t steps = map.channels | map.image_stride | map.y_stride | map.x_stride;
  return map.channel_stride == 1 && steps % kWide<T> == 0 && aligned(map.data);
}

template <class T>
bool is_wide(const Levels<T>& levels) {
  for (int level = 0; level < levels.count; ++level) {
    if (!is_wide(levels.maps[level])) return false;
  }
  return true;
}

// Blocks shrink until their warps' shared memory fits the 48 KiB that every GPU grants.
inline int block_warps(int64_t shared_floats) {
  constexpr int kSharedFloats = 48 * 1024 / sizeof(float);
  if (shared_floats > kSharedFloats) throw std::invalid_argument("imfa: too many channels");
  int warps = kBlockWarps;
  while (warps * shared_floats > kSharedFloats) warps /= 2;
  return warps;
}

// Starts at least `warps` warps, each with `shared_floats` of dynamic_shared().
template <class Job>
void launch(Device device, void (*kernel)(Job), int64_t warps, const Job& job,
            int64_t shared_floats = 0) {
  if (warps > INT_MAX - kBlockWarps) throw std::invalid_argument("imfa: the input is too large");
  if (warps == 0) return;
  const int block = block_warps(shared_floats);
  enqueue(device, kernel, ceil_div(warps, block), block * kWarp,
          block * shared_floats * sizeof(float), job);
}

}  // namespace imfa::cuda
