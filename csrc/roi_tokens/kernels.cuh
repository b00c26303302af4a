#pragma once

#include "cuda/rows.cuh"
#include "cuda/spread.cuh"
#include "roi_tokens/jobs.h"

namespace imfa::cuda {

// Adds one bin to `row` and returns the sum of its weights. Each lane works out the weight of one
// cell, which then serves all channels.
template <int V, class T>
__device__ float add_bin(const Map<const T>& map, int image, const Region<BoxAxis<float>>& region,
                         int bin_y, int bin_x, float* row) {
  const Range ys = region.y.cells(bin_y), xs = region.x.cells(bin_x);
  const int count = ys.size() * xs.size();
  float coverage = 0;
  for (int first = 0; first < count; first += kWarp) {
    const int mine = min(first + lane(), count - 1), cells = min(kWarp, count - first);
    const int y = ys.begin + mine / xs.size(), x = xs.begin + mine % xs.size();
    const float weight = region.y.weight(bin_y, y) * region.x.weight(bin_x, x);
    const int64_t offset = map.at(image, y, x) - map.data;
    if (lane() < cells) coverage += weight;
    for (int slice = 0; slice < map.channels; slice += kWarp * V) {
      // Lanes past the last channel still hold weights, so they shadow the first channel.
      const int c = slice + lane() * V;
      const bool writes = c < map.channels;
      const T* source = map.data + (writes ? c : 0) * map.channel_stride;
      Floats<V> sum = writes ? load<V>(row + c) : Floats<V>{};
#pragma unroll 4
      for (int cell = 0; cell < cells; ++cell) {
        sum.add(load<V>(source + from_lane(offset, cell)), from_lane(weight, cell));
      }
      if (writes) store(row + c, sum);
    }
  }
  return warp_sum(coverage);
}

// One warp for each token. Left to itself (0), the compiler spills in the narrow variant.
template <int V, class T>
__global__ void __launch_bounds__(kBlockThreads, V > 1 ? 0 : 6)
    pool_kernel(const __grid_constant__ Pool<T> job) {
  const int side = job.boxes.side;
  const int box = warp_in_grid() / (side * side), bin = warp_in_grid() % (side * side);
  if (box >= job.boxes.count) return;
  const int64_t token = warp_in_grid();
  const int level = job.boxes.level(box);
  const Map<const T>& map = job.levels.maps[level];
  const int channels = map.channels;

  float* row = warp_row(channels);
  for (int c = lane() * V; c < channels; c += kWarp * V) {
    store(row + c, job.addend ? load<V>(job.addend + token * channels + c) : Floats<V>{});
  }
  const float coverage = add_bin<V>(map, job.boxes.image(box), job.boxes.region(box, level, map),
                                    bin / side, bin % side, row);
  if (job.pooled) {
    T* pooled = job.pooled + token * job.pooled_width;
    for (int c = lane() * V; c < channels; c += kWarp * V) store(pooled + c, load<V>(row + c));
    if (channels + lane() < job.pooled_width) {
      narrow(lane() == 0 ? coverage : 0.f, pooled[channels + lane()]);
    }
  }
  if (job.normed) normalize<V>(row, job.norm, job.normed + token * channels);
}

template <class T>
void run(Device device, const Pool<T>& job) {
  const bool wide = is_wide(job.levels) && aligned(job.addend, job.norm.weight, job.norm.bias);
  launch(device, wide ? pool_kernel<kWide<T>, T> : pool_kernel<1, T>,
         int64_t{job.boxes.count} * job.boxes.side * job.boxes.side, job,
         job.levels.maps[0].channels);
}

}  // namespace imfa::cuda
