#pragma once

#include "common/tensors.h"
#include "sample_keypoints/jobs.h"

namespace imfa {

template <class T>
Keypoints<Real<T>> keypoints_of(const Tensor& map, const Tensor& xy, const Tensor& logits,
                                const std::optional<Tensor>& ratios, int levels) {
  const int images = size_of(map, 0), per_image = size_of(xy, 1);
  STD_TORCH_CHECK(xy.numel() <= INT_MAX, "imfa: too many keypoints");
  const ScalarType real = real_dtype(map);
  return {input<Real<T>>(xy, map, real, {images, per_image, 2}),
          input<Real<T>>(logits, map, real, {images, per_image, levels}),
          input<Real<T>>(ratios, map, real, {images, levels, 2}),
          images * per_image,
          per_image,
          levels};
}

// The layout of the rows, without their data.
template <class Row, class T>
SampledRows<Row> rows_of(const Levels<T>& levels, int64_t stacked_levels) {
  STD_TORCH_CHECK(0 <= stacked_levels && stacked_levels <= levels.count, "imfa: no such level");
  SampledRows<Row> rows{};
  rows.stacked_levels = stacked_levels;
  for (int level = 0; level < stacked_levels; ++level) {
    rows.columns[level] = rows.stacked_width;
    rows.stacked_width += levels.maps[level].channels;
  }
  if (stacked_levels) rows.stacked_width += kCoverageColumns;
  for (int level = stacked_levels; level < levels.count; ++level) {
    rows.summed_width = levels.maps[stacked_levels].channels;
    STD_TORCH_CHECK(levels.maps[level].channels == rows.summed_width, "imfa: channels differ");
  }
  return rows;
}

template <class Backend>
std::tuple<Tensor, Tensor> sample_keypoints(const std::vector<Tensor>& maps, const Tensor& xy,
                                            const Tensor& logits,
                                            const std::optional<Tensor>& ratios,
                                            int64_t stacked_levels) {
  const Tensor& first = maps.at(0);
  const Backend backend(first);
  Tensor stacked, summed;
  Backend::dispatch(first, [&](auto type) {
    using T = typename decltype(type)::type;
    const Levels<T> levels = levels_of<T>(maps);
    const auto points = keypoints_of<T>(first, xy, logits, ratios, levels.count);
    SampledRows<T> out = rows_of<T>(levels, stacked_levels);
    stacked = allocate(first, {xy.size(0), xy.size(1), out.stacked_width});
    summed = allocate(first, {xy.size(0), xy.size(1), out.summed_width});
    out.stacked = output<T>(stacked);
    out.summed = output<T>(summed);
    run(backend.device, Sample<T>{levels, points, out});
  });
  return {stacked, summed};
}

template <class Backend>
std::tuple<Tensor, Tensor> sample_keypoints_backward(const Tensor& grad_stacked,
                                                     const Tensor& grad_summed,
                                                     const std::vector<Tensor>& maps,
                                                     const Tensor& xy, const Tensor& logits,
                                                     const std::optional<Tensor>& ratios,
                                                     int64_t stacked_levels) {
  const Tensor& first = maps.at(0);
  const Backend backend(first);
  const Tensor grad_xy = allocate(xy, xy.sizes()), grad_logits = allocate(logits, logits.sizes());
  Backend::dispatch(first, [&](auto type) {
    using T = typename decltype(type)::type;
    const Levels<T> levels = levels_of<T>(maps);
    const auto points = keypoints_of<T>(first, xy, logits, ratios, levels.count);
    SampledRows<const T> grad = rows_of<const T>(levels, stacked_levels);
    const auto rows = [&](const Tensor& tensor, int width) {
      return input<T>(tensor, first, first.scalar_type(), {xy.size(0), xy.size(1), width});
    };
    grad.stacked = rows(grad_stacked, grad.stacked_width);
    grad.summed = rows(grad_summed, grad.summed_width);
    run(backend.device, SampleBackward<T>{levels, points, grad, output<Real<T>>(grad_xy),
                                          output<Real<T>>(grad_logits)});
  });
  return {grad_xy, grad_logits};
}

template <class Backend>
void spread_keypoints(const Tensor& grad_map, const Tensor& grad, const Tensor& xy,
                      const Tensor& logits, const std::optional<Tensor>& ratios, int64_t level,
                      bool accumulate) {
  STD_TORCH_CHECK(0 <= level && level < logits.size(2), "imfa: no such level");
  const Backend backend(grad_map);
  Backend::dispatch(grad_map, [&](auto type) {
    using T = typename decltype(type)::type;
    const KeypointRegions<Real<T>> regions{
        keypoints_of<T>(grad_map, xy, logits, ratios, size_of(logits, 2)), int(level)};
    run(backend.device, spread_of<T>(grad_map, grad, regions, regions.points.count, accumulate));
  });
}

template <class Backend, class Library>
void bind_sample_keypoints(Library& library) {
  library.impl("sample_keypoints", TORCH_BOX(&sample_keypoints<Backend>));
  library.impl("sample_keypoints_backward", TORCH_BOX(&sample_keypoints_backward<Backend>));
  library.impl("spread_keypoints", TORCH_BOX(&spread_keypoints<Backend>));
}

}  // namespace imfa
