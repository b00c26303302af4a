// Scalar arithmetic shared by the CPU and CUDA kernels.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define IMFA_HD __host__ __device__ __forceinline__
#else
#define IMFA_HD inline
#endif

namespace imfa {

// The type of coordinates and sums beside features of type T.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class I>
IMFA_HD constexpr I ceil_div(I a, int b) {
  return (a + b - 1) / b;
}

// NaN gives `low`, so the result is always safe to convert to an index.
template <class R>
IMFA_HD R clamp(R x, R low, R high) {
  return x > low ? (x < high ? x : high) : low;
}

template <class R>
IMFA_HD int floor_within(R x, int low, int high) {
  return static_cast<int>(std::floor(clamp(x, R(low), R(high))));
}

// exp(x) for x <= 0. Unlike std::exp, the float version is one that compilers vectorise.
IMFA_HD double exp_nonpositive(double x) { return std::exp(x); }

IMFA_HD float exp_nonpositive(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  // exp(x) = 2^n exp(r) with |r| <= ln(2) / 2. Adding 1.5 * 2^23 leaves n in the low bits.
  // The floor on x keeps products with the result clear of slow denormals.
  constexpr float kRounder = 12582912.f;
  x = x < -60.f ? -60.f : x;
  const float rounded = x * 1.44269504f + kRounder;
  const float n = rounded - kRounder;
  const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  const float tail = 1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)));
  uint32_t bits;
  std::memcpy(&bits, &rounded, sizeof bits);
  bits = (bits + 127) << 23;
  float power;
  std::memcpy(&power, &bits, sizeof power);
  return power * (1.f + r * (1.f + r * (0.5f + r * tail)));
#endif
}

}  // namespace imfa
