// From tensors to the pointers and sizes that kernels take.
//
// imfa.ops explains wrong arguments to users. The checks here keep memory safe for any caller.
#pragma once

#include <sys/mman.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <climits>
#include <optional>
#include <tuple>
#include <vector>

#include "common/maps.h"

namespace imfa {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

template <class T>
struct Type {
  using type = T;
};

// The dtype of Real<T>.
inline ScalarType real_dtype(const Tensor& features) {
  return features.scalar_type() == ScalarType::Double ? ScalarType::Double : ScalarType::Float;
}

inline int size_of(const Tensor& tensor, int64_t dim) {
  const int64_t size = tensor.size(dim);
  STD_TORCH_CHECK(size <= INT_MAX / 2, "imfa: a dimension of size ", size, " is too large");
  return static_cast<int>(size);
}

inline Tensor allocate(const Tensor& like, Shape shape, std::optional<ScalarType> dtype = {}) {
  return torch::stable::new_empty(like, shape, dtype);
}

inline void check_beside(const Tensor& tensor, const Tensor& anchor, ScalarType dtype) {
  STD_TORCH_CHECK(tensor.device() == anchor.device(), "imfa: tensors are on different devices");
  STD_TORCH_CHECK(tensor.scalar_type() == dtype, "imfa: a tensor has the wrong dtype");
}

// The data of a contiguous tensor that has this dtype and shape and lies on the anchor's device.
template <class T>
const T* input(const Tensor& tensor, const Tensor& anchor, ScalarType dtype, Shape shape) {
  check_beside(tensor, anchor, dtype);
  STD_TORCH_CHECK(tensor.sizes().equals(shape), "imfa: a tensor has the wrong shape");
  STD_TORCH_CHECK(tensor.is_contiguous(), "imfa: a tensor is not contiguous");
  return static_cast<const T*>(tensor.const_data_ptr());
}

template <class T>
const T* input(const std::optional<Tensor>& tensor, const Tensor& anchor, ScalarType dtype,
               Shape shape) {
  return tensor ? input<T>(*tensor, anchor, dtype, shape) : nullptr;
}

// The first write to fresh host memory faults every 4 KiB, which takes longer than these kernels.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + kHuge - 1) / kHuge * kHuge,
                  last = (start + bytes) / kHuge * kHuge;
  if (bytes >= 8 * kHuge) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

// The data of a tensor that a kernel will fill; null if it is empty.
template <class T>
T* output(const Tensor& tensor) {
  if (!tensor.numel()) return nullptr;
  void* data = tensor.mutable_data_ptr();
  if (tensor.is_cpu()) prefer_huge_pages(data, tensor.numel() * sizeof(T));
  return static_cast<T*>(data);
}

template <class T>
Map<T> map_of(const Tensor& tensor, T* data) {
  STD_TORCH_CHECK(tensor.dim() == 4 && tensor.size(2) > 0 && tensor.size(3) > 0,
                  "imfa: a feature map must be [B, C, H, W] with H, W > 0");
  const Shape strides = tensor.strides();
  return {data,
          size_of(tensor, 0),
          size_of(tensor, 1),
          size_of(tensor, 2),
          size_of(tensor, 3),
          strides[0],
          tensor.size(1) > 1 ? strides[1] : 1,
          strides[2],
          strides[3]};
}

template <class T>
Levels<T> levels_of(const std::vector<Tensor>& tensors) {
  STD_TORCH_CHECK(tensors.size() <= kMaxLevels, "imfa: too many levels");
  Levels<T> levels{};
  for (const Tensor& tensor : tensors) {
    check_beside(tensor, tensors[0], tensors[0].scalar_type());
    STD_TORCH_CHECK(tensor.size(0) == tensors[0].size(0), "imfa: levels differ in batch size");
    levels.maps[levels.count++] = map_of(tensor, static_cast<const T*>(tensor.const_data_ptr()));
  }
  return levels;
}

// `grad` is [items * side * side, channels], and may be some columns of a wider matrix.
template <class T, class Regions>
Spread<T, Regions> spread_of(const Tensor& map, const Tensor& grad, const Regions& regions,
                             int64_t items, bool accumulate) {
  check_beside(grad, map, map.scalar_type());
  const Map<T> target = map_of(map, output<T>(map));
  STD_TORCH_CHECK(grad.sizes().equals({items * regions.side * regions.side, map.size(1)}),
                  "imfa: the gradient has the wrong shape");
  STD_TORCH_CHECK(!grad.numel() || grad.size(1) == 1 || grad.stride(1) == 1,
                  "imfa: the gradient's channels must be adjacent");
  STD_TORCH_CHECK(!map.numel() || target.channel_stride == 1, "imfa: expected channels last");
  return {target, regions, static_cast<const T*>(grad.const_data_ptr()), grad.stride(0),
          accumulate};
}

}  // namespace imfa
