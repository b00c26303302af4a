// The gradient of a feature map: each warp owns a tile of cells and a slice of the channels, finds
// the regions that read the tile, and sums their gradients in registers.
#pragma once

#include "cuda/warp.cuh"

namespace imfa::cuda {

constexpr int kTileRows = 2, kTileColumns = 4;
constexpr int kScan = 8;  // items that a lane tests at a time

template <int V>
using TileSums = Floats<V>[kTileRows][kTileColumns];

// Adds one region's bins to the tile. Each lane works out the weights of one bin, then the warp
// visits the bins in turn. `grad` points at this lane's channels in the region's first bin.
template <int V, class T, class Regions>
__device__ void add_region(const Spread<T, Regions>& job, int item, Range rows, Range columns,
                           const T* grad, TileSums<V>& sums) {
  const auto region = job.regions.region(item, job.map);
  const float gain = job.regions.gain(item);
  const Range ys = region.y.bins(rows), xs = region.x.bins(columns);
  const int count = ys.size() * xs.size();
  for (int first = 0; first < count; first += kWarp) {
    const int mine = min(first + lane(), count - 1);
    const int bin_y = ys.begin + mine / xs.size(), bin_x = xs.begin + mine % xs.size();
    const auto wy = each<kTileRows>([&](int y) { return region.y.weight(bin_y, rows.begin + y); });
    const auto wx =
        each<kTileColumns>([&](int x) { return region.x.weight(bin_x, columns.begin + x); });
    const int bin = bin_y * job.regions.side + bin_x;
    const bool reads = first + lane() < count && wy.total() > 0 && wx.total() > 0;
    for (unsigned todo = __ballot_sync(kAllLanes, reads); todo; todo &= todo - 1) {
      const int source = __ffs(todo) - 1;
      const Floats<V> value = load<V>(grad + from_lane(bin, source) * job.bin_stride);
      const auto across = each<kTileColumns>([&](int x) { return from_lane(wx[x], source); });
#pragma unroll
      for (int y = 0; y < kTileRows; ++y) {
        const float down = gain * from_lane(wy[y], source);
#pragma unroll
        for (int x = 0; x < kTileColumns; ++x) sums[y][x].add(value, down * across[x]);
      }
    }
  }
}

template <int V, class T, class Regions>
__global__ void __launch_bounds__(kBlockThreads, 3)
    spread_kernel(const __grid_constant__ Spread<T, Regions> job) {
  const Map<T>& map = job.map;
  int index = warp_in_grid();
  const auto take = [&](int count) {
    const int digit = index % count;
    index /= count;
    return digit;
  };
  const int channel = (take(ceil_div(map.channels, kWarp * V)) * kWarp + lane()) * V;
  const int left = take(ceil_div(map.width, kTileColumns)) * kTileColumns;
  const int top = take(ceil_div(map.height, kTileRows)) * kTileRows;
  const int image = index;
  if (image >= map.images) return;
  const Range rows{top, min(top + kTileRows, map.height)};
  const Range columns{left, min(left + kTileColumns, map.width)};

  // Lanes past the last channel still work out weights, so they shadow the first channel.
  const bool writes = channel < map.channels;
  const T* grad = job.grad + (writes ? channel : 0);
  const int64_t item_stride = job.bin_stride * job.regions.side * job.regions.side;

  TileSums<V> sums = {};
  bool touched = false;
  const Range items = job.regions.candidates(image);
  for (int first = items.begin; first < items.end; first += kScan * kWarp) {
    unsigned hits = 0;  // a bit for each of this lane's items, whose loads are in flight together
#pragma unroll
    for (int k = 0; k < kScan; ++k) {
      const int item = min(first + k * kWarp + lane(), items.end - 1);
      const bool near = job.regions.near(item, image, map, rows, columns);
      hits |= unsigned{near && first + k * kWarp + lane() < items.end} << k;
    }
    for (unsigned lanes = __ballot_sync(kAllLanes, hits); lanes; lanes &= lanes - 1) {
      const int source = __ffs(lanes) - 1;
      for (unsigned todo = from_lane(hits, source); todo; todo &= todo - 1) {
        const int item = first + (__ffs(todo) - 1) * kWarp + source;
        add_region<V>(job, item, rows, columns, grad + item * item_stride, sums);
        touched = true;
      }
    }
  }
  if (!writes || (job.accumulate && !touched)) return;
#pragma unroll
  for (int y = 0; y < kTileRows; ++y) {
#pragma unroll
    for (int x = 0; x < kTileColumns; ++x) {
      if (y >= rows.size() || x >= columns.size()) continue;
      T* cell = map.at(image, top + y, left + x) + channel;
      if (job.accumulate) sums[y][x].add(load<V>(cell));
      store(cell, sums[y][x]);
    }
  }
}

template <class T, class Regions>
void run(Device device, const Spread<T, Regions>& job) {
  const Map<T>& map = job.map;
  const bool wide = is_wide(map) && aligned(job.grad) && job.bin_stride % kWide<T> == 0;
  const int64_t tiles =
      int64_t{map.images} * ceil_div(map.height, kTileRows) * ceil_div(map.width, kTileColumns);
  launch(device, wide ? spread_kernel<kWide<T>, T, Regions> : spread_kernel<1, T, Regions>,
         tiles * ceil_div(map.channels, kWarp * (wide ? kWide<T> : 1)), job);
}

}  // namespace imfa::cuda
