// LayerNorm of one row.
#pragma once

#include "common/norm.h"
#include "cpu/simd.h"

namespace imfa::cpu {

template <class T>
Moments<T> moments(const T* row, int width, T eps) {
  const T mean = sum<T>(width, [&](int c) { return row[c]; }) / width;
  const T squares = sum<T>(width, [&](int c) { return (row[c] - mean) * (row[c] - mean); });
  return {mean, squares / width, eps};
}

// `out` may be `row`.
template <class T>
void normalize(const T* row, const Norm<T>& norm, T* out) {
  const Moments<T> stats = moments<T>(row, norm.width, norm.eps);
#pragma omp simd
  for (int c = 0; c < norm.width; ++c) {
    out[c] = stats.standardize(row[c]) * norm.weight[c] + norm.bias[c];
  }
}

}  // namespace imfa::cpu
