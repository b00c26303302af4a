// Separable weighted sums of channel vectors: the inner loop of sampling, pooling and their
// gradients.
#pragma once

#include <vector>

#include "common/maps.h"
#include "cpu/simd.h"

namespace imfa::cpu {

template <class T>
struct Tap {
  int64_t offset;
  T weight;
};

template <class T>
struct Taps {
  const Tap<T>*first, *last;

  const Tap<T>* begin() const { return first; }
  const Tap<T>* end() const { return last; }
};

// The taps along one axis, for each of a run of outputs.
template <class T>
class Stencil {
 public:
  // Output i reads the inputs(i) with weight(i, input); inputs lie `stride` elements apart.
  template <class Inputs, class Weight>
  void fill(Range outputs, int64_t stride, const Inputs& inputs, const Weight& weight) {
    origin_ = outputs.begin;
    taps_.clear();
    starts_.assign(1, 0);
    for (int i = outputs.begin; i < outputs.end; ++i) {
      const Range span = inputs(i);
      for (int input = span.begin; input < span.end; ++input) {
        if (const T w = weight(i, input); w != 0) taps_.push_back({input * stride, w});
      }
      starts_.push_back(taps_.size());
    }
  }

  Taps<T> operator[](int i) const {
    return {taps_.data() + starts_[i - origin_], taps_.data() + starts_[i - origin_ + 1]};
  }

 private:
  int origin_ = 0;
  std::vector<Tap<T>> taps_;
  std::vector<size_t> starts_;
};

template <class T>
struct Blend {
  const T* source;
  Taps<T> ys, xs;
  int channels;
  int64_t channel_stride = 1;

  // out = start + the weighted sum. `start` may be null, or `out` itself.
  template <class S>
  void into(S, T* out, const T* start) const {
    int c = 0;
    if (channel_stride == 1) {
      for (; c + 8 * S::kLanes <= channels; c += 8 * S::kLanes) vectors<S, 8>(out, start, c);
      for (; c + S::kLanes <= channels; c += S::kLanes) vectors<S, 1>(out, start, c);
    }
    for (; c < channels; ++c) {
      T total = start ? start[c] : 0;
      for (const Tap<T>& y : ys) {
        for (const Tap<T>& x : xs) {
          total += y.weight * x.weight * source[y.offset + x.offset + c * channel_stride];
        }
      }
      out[c] = total;
    }
  }

  // The sum of the weights.
  T coverage() const {
    T y_total = 0, x_total = 0;
    for (const Tap<T>& y : ys) y_total += y.weight;
    for (const Tap<T>& x : xs) x_total += x.weight;
    return y_total * x_total;
  }

 private:
  template <class S, int kCount>
  void vectors(T* out, const T* start, int c) const {
    typename S::Vector totals[kCount] = {};
    if (start) {
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) totals[i] = S::at(start + c + i * S::kLanes);
    }
    for (const Tap<T>& y : ys) {
      for (const Tap<T>& x : xs) {
        const T* cell = source + y.offset + x.offset + c;
        const T weight = y.weight * x.weight;
#pragma GCC unroll 8
        for (int i = 0; i < kCount; ++i) totals[i] += weight * S::at(cell + i * S::kLanes);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) S::at(out + c + i * S::kLanes) = totals[i];
  }
};

}  // namespace imfa::cpu
