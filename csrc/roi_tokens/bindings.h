#pragma once

#include "common/tensors.h"
#include "roi_tokens/jobs.h"

namespace imfa {

template <class T>
Boxes<Real<T>> boxes_of(const Tensor& map, const Tensor& rois, const std::vector<int64_t>& strides,
                        int64_t side) {
  STD_TORCH_CHECK(0 < side && side <= 1024 && strides.size() <= kMaxLevels, "imfa: bad pooling");
  const int count = size_of(rois, 0);
  Boxes<Real<T>> boxes{input<Real<T>>(rois, map, real_dtype(map), {count, 5}), count, int(side),
                       size_of(map, 0)};
  for (const int64_t stride : strides) boxes.strides[boxes.levels++] = stride;
  return boxes;
}

// A job that writes nothing yet.
template <class T>
Pool<T> pool_of(const std::vector<Tensor>& maps, const Tensor& rois,
                const std::vector<int64_t>& strides, int64_t side) {
  STD_TORCH_CHECK(maps.size() == strides.size(), "imfa: each level needs a stride");
  const Pool<T> job{levels_of<T>(maps), boxes_of<T>(maps[0], rois, strides, side)};
  for (const Tensor& map : maps) {
    STD_TORCH_CHECK(map.size(1) == maps[0].size(1), "imfa: channels differ");
  }
  return job;
}

// RoIAlign from each box's level, followed by the coverage columns.
template <class Backend>
Tensor pool_rois(const std::vector<Tensor>& maps, const Tensor& rois,
                 const std::vector<int64_t>& strides, int64_t side) {
  const Tensor& first = maps.at(0);
  const Backend backend(first);
  Tensor pooled;
  Backend::dispatch(first, [&](auto type) {
    using T = typename decltype(type)::type;
    Pool<T> job = pool_of<T>(maps, rois, strides, side);
    job.pooled_width = size_of(first, 1) + kCoverageColumns;
    pooled = allocate(first, {rois.size(0), side * side, job.pooled_width});
    job.pooled = output<T>(pooled);
    run(backend.device, job);
  });
  return pooled;
}

// LayerNorm(RoIAlign + addend), and that sum if `keep_sum`.
template <class Backend>
std::tuple<Tensor, Tensor> pool_norm_rois(const std::vector<Tensor>& maps, const Tensor& rois,
                                          const std::vector<int64_t>& strides, int64_t side,
                                          const std::optional<Tensor>& addend, const Tensor& weight,
                                          const Tensor& bias, double eps, bool keep_sum) {
  const Tensor& first = maps.at(0);
  const Backend backend(first);
  Tensor normed, sum;
  Backend::dispatch(first, [&](auto type) {
    using T = typename decltype(type)::type;
    Pool<T> job = pool_of<T>(maps, rois, strides, side);
    const ScalarType dtype = first.scalar_type();
    const int width = size_of(first, 1);
    normed = allocate(first, {rois.size(0), side * side, width});
    sum = allocate(first, {keep_sum ? rois.size(0) : 0, side * side, width});
    job.addend = input<T>(addend, first, dtype, normed.sizes());
    job.pooled = output<T>(sum);
    job.pooled_width = width;
    job.norm = {input<T>(weight, first, dtype, {width}), input<T>(bias, first, dtype, {width}),
                width, Real<T>(eps)};
    job.normed = output<T>(normed);
    run(backend.device, job);
  });
  return {normed, sum};
}

template <class Backend>
void spread_rois(const Tensor& grad_map, const Tensor& grad, const Tensor& rois,
                 const std::vector<int64_t>& strides, int64_t side, const Tensor& spans,
                 int64_t level) {
  STD_TORCH_CHECK(0 <= level && level < int64_t(strides.size()), "imfa: no such level");
  const Backend backend(grad_map);
  Backend::dispatch(grad_map, [&](auto type) {
    using T = typename decltype(type)::type;
    const BoxRegions<Real<T>> regions{
        boxes_of<T>(grad_map, rois, strides, side),
        input<int>(spans, grad_map, ScalarType::Int, {grad_map.size(0), 2}), int(level), int(side)};
    run(backend.device, spread_of<T>(grad_map, grad, regions, regions.boxes.count, false));
  });
}

template <class Backend, class Library>
void bind_roi_tokens(Library& library) {
  library.impl("pool_rois", TORCH_BOX(&pool_rois<Backend>));
  library.impl("pool_norm_rois", TORCH_BOX(&pool_norm_rois<Backend>));
  library.impl("spread_rois", TORCH_BOX(&spread_rois<Backend>));
}

}  // namespace imfa
