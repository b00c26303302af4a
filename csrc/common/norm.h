// LayerNorm's parameters and statistics.
#pragma once

#include "common/math.h"

namespace imfa {

template <class T>
struct Norm {
  const T *weight, *bias;
  int width;
  Real<T> eps;
};

template <class R>
struct Moments {
  R mean, scale;

  IMFA_HD Moments(R mean, R variance, R eps) : mean(mean), scale(1 / std::sqrt(variance + eps)) {}

  IMFA_HD R standardize(R x) const { return (x - mean) * scale; }
};

}  // namespace imfa
