// Reading a region from a map, and spreading gradients back over it.
#pragma once

#include "common/maps.h"
#include "cpu/blend.h"

namespace imfa::cpu {

// Weights are worked out once for a region, and serve all its bins and channels.
template <class T>
class RegionReader {
 public:
  template <class Axis>
  void aim(const Map<const T>& map, int image, const Region<Axis>& region, int side) {
    const auto fill = [&](Stencil<T>& stencil, const Axis& axis, int64_t stride) {
      stencil.fill(
          Range{0, side}, stride, [&](int bin) { return axis.cells(bin); },
          [&](int bin, int cell) { return axis.weight(bin, cell); });
    };
    map_ = &map;
    image_ = image;
    fill(ys_, region.y, map.y_stride);
    fill(xs_, region.x, map.x_stride);
  }

  Blend<T> bin(int y, int x) const {
    return {map_->at(image_, 0, 0), ys_[y], xs_[x], map_->channels, map_->channel_stride};
  }

 private:
  const Map<const T>* map_ = nullptr;
  int image_ = 0;
  Stencil<T> ys_, xs_;
};

// A task owns a band of rows, small enough to stay in the cache while the regions pass over it.
template <class T, class Regions>
void run(Device, const Spread<T, Regions>& job) {
  constexpr int kBandRows = 4;
  const Map<T>& map = job.map;
  const int side = job.regions.side, bands = ceil_div(map.height, kBandRows);
  const int64_t cost = int64_t{kBandRows} * map.width * map.channels;
  parallel<T>(int64_t{map.images} * bands, cost, [&](auto simd, int64_t begin, int64_t end) {
    Stencil<T> ys, xs;
    for (int64_t task = begin; task < end; ++task) {
      const int image = task / bands, top = task % bands * kBandRows;
      const Range band{top, std::min(top + kBandRows, map.height)};
      for (int y = band.begin; !job.accumulate && y < band.end; ++y) {
        for (int x = 0; x < map.width; ++x) std::fill_n(map.at(image, y, x), map.channels, 0);
      }
      const Range items = job.regions.candidates(image);
      for (int item = items.begin; item < items.end; ++item) {
        if (!job.regions.near(item, image, map, band, {0, map.width})) continue;
        const auto region = job.regions.region(item, map);
        if (!region.y.bins(band).size()) continue;
        const Range columns = region.x.extent();
        const auto fill = [&](Stencil<T>& stencil, auto axis, Range cells, int64_t stride, T gain) {
          stencil.fill(
              cells, stride, [&](int cell) { return axis.bins({cell, cell + 1}); },
              [&](int cell, int bin) { return gain * axis.weight(bin, cell); });
        };
        fill(ys, region.y, band, side * job.bin_stride, job.regions.gain(item));
        fill(xs, region.x, columns, job.bin_stride, 1);
        const T* grad = job.grad + item * job.bin_stride * side * side;
        for (int y = band.begin; y < band.end; ++y) {
          if (ys[y].begin() == ys[y].end()) continue;
          for (int x = columns.begin; x < columns.end; ++x) {
            T* cell = map.at(image, y, x);
            Blend<T>{grad, ys[y], xs[x], map.channels}.into(simd, cell, cell);
          }
        }
      }
    }
  });
}

}  // namespace imfa::cpu
