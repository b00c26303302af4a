// Threads, and the choice of vector instructions at run time.
#pragma once

#include <torch/csrc/stable/ops.h>

#include <algorithm>

#include "common/math.h"
#include "cpu/processor.h"

namespace imfa::cpu {

// Selects the CPU overload of a kernel.
struct Device {};

// Vectors of `kBytes`, as the compiler's own vector type.
template <class T, int kBytes>
struct Simd {
  typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T)), may_alias));
  static constexpr int kLanes = kBytes / sizeof(T);
  static constexpr int kRegisters = kBytes == 64 ? 32 : 16;

  static Vector& at(T* data) { return *reinterpret_cast<Vector*>(data); }
  static const Vector& at(const T* data) { return *reinterpret_cast<const Vector*>(data); }
};

// `flatten` inlines all of `body`, which is thereby compiled once for each instruction set.
#ifdef __x86_64__
template <class T, class Body>
__attribute__((flatten, target("avx512f,avx512vl,avx2,fma"))) void with_avx512(const Body& body) {
  body(Simd<T, 64>{});
}

template <class T, class Body>
__attribute__((flatten, target("avx2,fma"))) void with_avx2(const Body& body) {
  body(Simd<T, 32>{});
}
#endif

// Calls body(simd, begin, end) on PyTorch's threads, for ranges that cover `count` items.
// `cost` is roughly how many elements an item touches: small jobs stay on one thread.
template <class T, class Body>
void parallel(int64_t count, int64_t cost, const Body& body) {
  const int64_t grain = 1 + 32768 / (cost + 1);
  torch::stable::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    const auto range = [&](auto simd) { body(simd, begin, end); };
#ifdef __x86_64__
    if (vector_bytes() == 64) return with_avx512<T>(range);
    if (vector_bytes() == 32) return with_avx2<T>(range);
#endif
    range(Simd<T, 16>{});
  });
}

// The sum of term(i) for i below n.
template <class T, class Term>
T sum(int n, const Term& term) {
  constexpr int kChains = 32;  // independent additions, which hide each other's latency
  T totals[kChains] = {};
  int i = 0;
  for (; i + kChains <= n; i += kChains) {
#pragma omp simd
    for (int j = 0; j < kChains; ++j) totals[j] += term(i + j);
  }
#pragma GCC unroll 5
  for (int half = kChains / 2; half; half /= 2) {
#pragma omp simd
    for (int j = 0; j < half; ++j) totals[j] += totals[j + half];
  }
  T total = totals[0];
  for (; i < n; ++i) total += term(i);
  return total;
}

}  // namespace imfa::cpu
