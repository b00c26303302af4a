// The steps of a transformer block between its matrix products.
#pragma once

#include "common/norm.h"

namespace imfa {

// sum = stream + update, and normed = LayerNorm(sum). The residual stream's type S may be wider
// than the branches' type T, as under autocast. A stream with fewer rows repeats.
template <class S, class T>
struct AddNorm {
  const S* stream;
  const T* update;
  int64_t stream_rows, rows;
  Norm<S> norm;
  S* sum;
  T* normed;
};

template <class S, class T>
struct AddNormBackward {
  const S *sum, *grad_sum;  // grad_sum may be null
  const T* grad_normed;
  int64_t rows;
  Norm<S> norm;
  S* grad_stream;
  T* grad_update;  // the same values; null where T is S
  int parts;
  Real<S>* partials;  // [parts, 2, width]: they add up to the weight's and the bias's gradient
};

// out = GELU(x + bias). Given `grad`, out is the gradient of x instead, and `partials`
// [parts, width] add up to that of the bias.
template <class T>
struct BiasGelu {
  const T *x, *bias, *grad;
  int64_t rows;
  int width, parts;
  T* out;
  Real<T>* partials;
};

constexpr int kHeadWidth = 32, kMaxTokens = 64;
constexpr double kAttentionScale = 0.17677669529663687;  // 1 / sqrt(kHeadWidth)

// Self-attention within each of many short sequences. Given `grad`, the gradient of the result,
// `out` is the gradient of qkv instead.
template <class T>
struct Attention {
  const T* qkv;   // [sequences, tokens, 3, heads, kHeadWidth]
  const T* grad;  // [sequences, tokens, heads, kHeadWidth], as the result
  int sequences, tokens, heads;
  T* out;

  IMFA_HD int64_t width() const { return heads * kHeadWidth; }

  // Where a head starts in an array with `parts` parts in each token: 3 for qkv, else 1.
  IMFA_HD int64_t offset(int64_t task, int parts) const {
    return task / heads * tokens * parts * width() + task % heads * kHeadWidth;
  }
};

// The standard normal distribution at x, of which GELU(x) = x * cdf.
template <class R>
struct Gaussian {
  R cdf, pdf;

  IMFA_HD explicit Gaussian(R x) {
    pdf = R(0.3989422804014327) * exp_nonpositive(R(-0.5) * x * x);
    if constexpr (std::is_same_v<R, double>) {
      cdf = 0.5 * std::erfc(-x * 0.7071067811865476);
    } else {
      // Abramowitz and Stegun 26.2.17, within 7.5e-8.
#ifdef __CUDA_ARCH__
      const float t = __fdividef(1, 1 + 0.2316419f * std::fabs(x));
#else
      const float t = 1 / (1 + 0.2316419f * std::fabs(x));
#endif
      const float high = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
      const float tail = pdf * t * (0.319381530f + t * (-0.356563782f + t * high));
      cdf = x > 0 ? 1 - tail : tail;
    }
  }
};

template <class R>
IMFA_HD R gelu(R x) {
  return x * Gaussian<R>(x).cdf;
}

template <class R>
IMFA_HD R gelu_slope(R x) {
  const Gaussian<R> gaussian(x);
  return gaussian.cdf + x * gaussian.pdf;
}

}  // namespace imfa
