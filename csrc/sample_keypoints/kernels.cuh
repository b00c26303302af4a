#pragma once

#include "cuda/spread.cuh"
#include "sample_keypoints/jobs.h"

namespace imfa::cuda {

template <int V, class T>
__device__ Floats<V> load_corner(const Map<const T>& map, const T* cell, int channel) {
  return cell ? load<V>(cell + channel * (V > 1 ? 1 : map.channel_stride)) : Floats<V>{};
}

// A keypoint's output has one part for each stacked level, and one for the sum of the others.
template <class T>
IMFA_HD int parts(const Sample<T>& job) {
  return job.out.stacked_levels + (job.out.stacked_levels < job.levels.count);
}

// One warp for each part of each keypoint.
template <int V, class T>
__global__ void __launch_bounds__(kBlockThreads)
    sample_kernel(const __grid_constant__ Sample<T> job) {
  const int point = warp_in_grid() / parts(job), first = warp_in_grid() % parts(job);
  if (point >= job.points.count) return;
  const bool stacked = first < job.out.stacked_levels;
  const int last = stacked ? first + 1 : job.levels.count;
  const ScaleWeights<float> scales(job.points, point);
  const auto corners_on = [&](int level) {
    const Map<const T>& map = job.levels.maps[level];
    return Corners<T>(map, job.points.image(point), job.points.region(point, level, map));
  };

  for (int c = lane() * V; c < job.levels.maps[first].channels; c += kWarp * V) {
    Floats<V> sum{};
    for (int level = first; level < last; ++level) {
      const Corners<T> corners = corners_on(level);
      const float scale = scales[level];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        sum.add(load_corner<V>(job.levels.maps[level], corners.cells[k], c),
                scale * corners.weights[k]);
      }
    }
    store(job.out.of(point, first) + c, sum);
  }

  // The first part also clears the coverage columns that no level owns.
  const bool spare = first == 0 && lane() >= job.out.stacked_levels && lane() < kCoverageColumns;
  if (stacked && (lane() == first || spare)) {
    const Corners<T> corners = corners_on(first);
    const float coverage = each<4>([&](int k) { return corners.weights[k]; }).total();
    narrow(spare ? 0.f : scales[first] * coverage, job.out.coverage(point)[lane()]);
  }
}

template <int V, class T>
struct WarpDots {
  __device__ void operator()(const Map<const T>& map, const Corners<T>& corners, const T* row,
                             const T* extra, float (&out)[4]) const {
    Floats<4> dots{};
    for (int c = lane() * V; c < map.channels; c += kWarp * V) {
      const Floats<V> grad = load<V>(row + c);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const Floats<V> value = load_corner<V>(map, corners.cells[k], c);
        dots[k] += each<V>([&](int i) { return grad[i] * value[i]; }).total();
      }
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      out[k] = warp_sum(dots[k]) + (extra && corners.cells[k] ? widen(*extra) : 0);
    }
  }
};

// One warp for each keypoint.
template <int V, class T>
__global__ void __launch_bounds__(kBlockThreads)
    sample_backward_kernel(const __grid_constant__ SampleBackward<T> job) {
  if (warp_in_grid() >= job.points.count) return;
  job.backpropagate(warp_in_grid(), lane() == 0, WarpDots<V, T>{});
}

template <class T>
void run(Device device, const Sample<T>& job) {
  launch(device, is_wide(job.levels) ? sample_kernel<kWide<T>, T> : sample_kernel<1, T>,
         int64_t{job.points.count} * parts(job), job);
}

template <class T>
void run(Device device, const SampleBackward<T>& job) {
  const bool wide = is_wide(job.levels) && aligned(job.grad.stacked, job.grad.summed);
  launch(device, wide ? sample_backward_kernel<kWide<T>, T> : sample_backward_kernel<1, T>,
         job.points.count, job);
}

}  // namespace imfa::cuda
