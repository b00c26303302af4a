#pragma once

#include "cuda/rows.cuh"
#include "decode_roi_tokens/jobs.h"

namespace imfa::cuda {

// One warp for each row.
template <int V, class S, class T>
__global__ void __launch_bounds__(kBlockThreads)
    add_norm_kernel(const __grid_constant__ AddNorm<S, T> job) {
  if (warp_in_grid() >= job.rows) return;
  const int width = job.norm.width;
  const int64_t start = int64_t{warp_in_grid()} * width;
  const S* stream = job.stream + int64_t{warp_in_grid() % int(job.stream_rows)} * width;
  float* row = warp_row(width);
  for (int c = lane() * V; c < width; c += kWarp * V) {
    Floats<V> sum = load<V>(stream + c);
    sum.add(load<V>(job.update + start + c));
    store(job.sum + start + c, sum);
    store(row + c, sum);
  }
  normalize<V>(row, job.norm, job.normed + start);
}

// The gradient of one row. Its terms of the parameters' gradients are added to `partials`.
template <int V, class S, class T>
__device__ void norm_row_backward(const AddNormBackward<S, T>& job, int64_t row, float* partials) {
  const int width = job.norm.width;
  const int64_t start = row * width;
  const Moments<float> stats = moments<V>(job.sum + start, width, job.norm.eps);
  const auto standard_at = [&](int c) {
    const Floats<V> x = load<V>(job.sum + start + c);
    return each<V>([&](int i) { return stats.standardize(x[i]); });
  };
  float shift = 0, tilt = 0;
  for (int c = lane() * V; c < width; c += kWarp * V) {
    const Floats<V> grad = load<V>(job.grad_normed + start + c), standard = standard_at(c);
    const Floats<V> weight = load<V>(job.norm.weight + c);
    Floats<V> grad_weight = load<V>(partials + c), grad_bias = load<V>(partials + width + c);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      shift += grad[i] * weight[i];
      tilt += grad[i] * weight[i] * standard[i];
      grad_weight[i] += grad[i] * standard[i];
      grad_bias[i] += grad[i];
    }
    store(partials + c, grad_weight);
    store(partials + width + c, grad_bias);
  }
  shift = warp_sum(shift) / width;
  tilt = warp_sum(tilt) / width;
  for (int c = lane() * V; c < width; c += kWarp * V) {
    const Floats<V> grad = load<V>(job.grad_normed + start + c), standard = standard_at(c);
    const Floats<V> weight = load<V>(job.norm.weight + c);
    Floats<V> out = job.grad_sum ? load<V>(job.grad_sum + start + c) : Floats<V>{};
    out.add(each<V>([&](int i) { return grad[i] * weight[i] - shift - standard[i] * tilt; }),
            stats.scale);
    store(job.grad_stream + start + c, out);
    if (job.grad_update) store(job.grad_update + start + c, out);
  }
}

// One block for each part, whose warps share its rows and then add up their partial sums.
template <int V, class S, class T>
__global__ void __launch_bounds__(kBlockThreads)
    add_norm_backward_kernel(const __grid_constant__ AddNormBackward<S, T> job) {
  const int columns = 2 * job.norm.width;
  float* mine = warp_row(columns);
  for (int c = lane(); c < columns; c += kWarp) mine[c] = 0;
  __syncwarp();
  for (int64_t row = warp_in_grid(); row < job.rows; row += job.parts * warps_in_block()) {
    norm_row_backward<V>(job, row, mine);
  }
  __syncthreads();
  for (int c = threadIdx.x; c < columns; c += blockDim.x) {
    float sum = 0;
    for (int warp = 0; warp < warps_in_block(); ++warp) sum += dynamic_shared()[warp * columns + c];
    job.partials[int64_t{blockIdx.x} * columns + c] = sum;
  }
}

// One warp for each part and slice of the channels.
template <int V, bool kBackward, class T>
__global__ void __launch_bounds__(kBlockThreads)
    bias_gelu_kernel(const __grid_constant__ BiasGelu<T> job) {
  const int slices = ceil_div(job.width, kWarp * V);
  const int part = warp_in_grid() / slices, c = (warp_in_grid() % slices * kWarp + lane()) * V;
  if (part >= job.parts || c >= job.width) return;
  const Floats<V> bias = load<V>(job.bias + c);
  Floats<V> sum{};
  for (int64_t row = part; row < job.rows; row += job.parts) {
    const int64_t at = row * job.width + c;
    Floats<V> x = load<V>(job.x + at);
    x.add(bias);
    if constexpr (kBackward) {
      const Floats<V> grad = load<V>(job.grad + at);
      const Floats<V> out = each<V>([&](int i) { return grad[i] * gelu_slope(x[i]); });
      sum.add(out);
      store(job.out + at, out);
    } else {
      store(job.out + at, each<V>([&](int i) { return gelu(x[i]); }));
    }
  }
  if constexpr (kBackward) store(job.partials + int64_t{part} * job.width + c, sum);
}

template <class S, class T>
void run(Device device, const AddNorm<S, T>& job) {
  const bool wide = job.norm.width % kWide<S> == 0 &&
                    aligned(job.stream, job.update, job.norm.weight, job.norm.bias);
  launch(device, wide ? add_norm_kernel<kWide<S>, S, T> : add_norm_kernel<1, S, T>, job.rows, job,
         job.norm.width);
}

template <class S, class T>
void run(Device device, const AddNormBackward<S, T>& job) {
  const bool wide = job.norm.width % kWide<S> == 0 &&
                    aligned(job.sum, job.grad_sum, job.grad_normed, job.norm.weight);
  const int shared_floats = 2 * job.norm.width;
  launch(device,
         wide ? add_norm_backward_kernel<kWide<S>, S, T> : add_norm_backward_kernel<1, S, T>,
         job.parts * block_warps(shared_floats), job, shared_floats);
}

template <bool kBackward, class T>
void launch_bias_gelu(Device device, const BiasGelu<T>& job) {
  const bool wide = job.width % kWide<T> == 0 && aligned(job.x, job.bias, job.grad);
  launch(device,
         wide ? bias_gelu_kernel<kWide<T>, kBackward, T> : bias_gelu_kernel<1, kBackward, T>,
         int64_t{job.parts} * ceil_div(job.width, kWarp * (wide ? kWide<T> : 1)), job);
}

template <class T>
void run(Device device, const BiasGelu<T>& job) {
  job.partials ? launch_bias_gelu<true>(device, job) : launch_bias_gelu<false>(device, job);
}

}  // namespace imfa::cuda
