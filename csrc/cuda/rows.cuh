// LayerNorm of one row by one warp.
#pragma once

#include "common/norm.h"
#include "cuda/warp.cuh"

namespace imfa::cuda {

// A row of shared memory for this warp. Lanes touch only their own channels, so need no barrier.
__device__ inline float* warp_row(int width) { return dynamic_shared() + warp_in_block() * width; }

template <int V, class T>
__device__ Moments<float> moments(const T* row, int width, float eps) {
  float sum = 0, squares = 0;
  for (int c = lane() * V; c < width; c += kWarp * V) sum += load<V>(row + c).total();
  const float mean = warp_sum(sum) / width;
  for (int c = lane() * V; c < width; c += kWarp * V) {
    const Floats<V> x = load<V>(row + c);
    squares += each<V>([&](int i) { return (x[i] - mean) * (x[i] - mean); }).total();
  }
  return {mean, warp_sum(squares) / width, eps};
}

template <int V, class T, class Out>
__device__ void normalize(const float* row, const Norm<T>& norm, Out* out) {
  const Moments<float> stats = moments<V>(row, norm.width, norm.eps);
  for (int c = lane() * V; c < norm.width; c += kWarp * V) {
    const Floats<V> x = load<V>(row + c);
    const Floats<V> weight = load<V>(norm.weight + c), bias = load<V>(norm.bias + c);
    store(out + c, each<V>([&](int i) { return stats.standardize(x[i]) * weight[i] + bias[i]; }));
  }
}

}  // namespace imfa::cuda
