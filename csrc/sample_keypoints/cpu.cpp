#include "cpu/backend.h"
#include "cpu/regions.h"
#include "sample_keypoints/bindings.h"

namespace imfa::cpu {

template <class T>
Taps<T> taps_of(const PointAxis<T>& axis, int64_t stride, T gain, Tap<T> (&storage)[2]) {
  Tap<T>* last = storage;
  for (int step = 0; step < 2; ++step) {
    if (axis.inside(step)) *last++ = {(axis.low + step) * stride, gain * axis.share(step)};
  }
  return {storage, last};
}

template <class T>
void run(Device, const Sample<T>& job) {
  const SampledRows<T>& out = job.out;
  const int64_t cost = 4 * (out.stacked_width + job.levels.count * out.summed_width);
  parallel<T>(job.points.count, cost, [&](auto simd, int64_t begin, int64_t end) {
    for (int point = begin; point < end; ++point) {
      const ScaleWeights<T> scales(job.points, point);
      if (out.stacked_levels) std::fill_n(out.coverage(point), kCoverageColumns, 0);
      for (int level = 0; level < job.levels.count; ++level) {
        const Map<const T>& map = job.levels.maps[level];
        const auto at = job.points.region(point, level, map);
        Tap<T> ys[2], xs[2];
        const Blend<T> blend{
            map.at(job.points.image(point), 0, 0), taps_of(at.y, map.y_stride, scales[level], ys),
            taps_of(at.x, map.x_stride, T(1), xs), map.channels, map.channel_stride};
        T* row = out.of(point, level);
        blend.into(simd, row, level > out.stacked_levels ? row : nullptr);
        if (level < out.stacked_levels) out.coverage(point)[level] = blend.coverage();
      }
    }
  });
}

template <class T>
void run(Device, const SampleBackward<T>& job) {
  const auto dots = [](const Map<const T>& map, const Corners<T>& corners, const T* row,
                       const T* extra, T(&out)[4]) {
    for (int k = 0; k < 4; ++k) {
      const T* cell = corners.cells[k];
      out[k] = 0;
      if (!cell) continue;
      out[k] =
          map.channel_stride == 1
              ? sum<T>(map.channels, [&](int c) { return row[c] * cell[c]; })
              : sum<T>(map.channels, [&](int c) { return row[c] * cell[c * map.channel_stride]; });
      if (extra) out[k] += *extra;
    }
  };
  const int64_t cost = 4 * (job.grad.stacked_width + job.levels.count * job.grad.summed_width);
  parallel<T>(job.points.count, cost, [&](auto, int64_t begin, int64_t end) {
    for (int point = begin; point < end; ++point) job.backpropagate(point, true, dots);
  });
}

IMFA_KERNELS(library) { bind_sample_keypoints<CpuBackend>(library); }

}  // namespace imfa::cpu
