#include "cpu/backend.h"
#include "cpu/rows.h"
#include "decode_roi_tokens/attention_cpu.h"
#include "decode_roi_tokens/bindings.h"

namespace imfa::cpu {

template <class T>
void run(Device, const AddNorm<T, T>& job) {
  const int width = job.norm.width;
  parallel<T>(job.rows, width, [&](auto, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* stream = job.stream + row % job.stream_rows * width;
      const T* update = job.update + row * width;
      T* sum = job.sum + row * width;
#pragma omp simd
      for (int c = 0; c < width; ++c) sum[c] = stream[c] + update[c];
      normalize(sum, job.norm, job.normed + row * width);
    }
  });
}

// Calls body(part, row) for all rows. A part's rows are the same, and come in the same order,
// for any number of threads.
template <class T, class Body>
void rows_by_part(int64_t rows, int width, int parts, const Body& body) {
  parallel<T>(parts, rows / parts * width, [&](auto, int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t last = rows * (part + 1) / parts;
      for (int64_t row = rows * part / parts; row < last; ++row) body(part, row);
    }
  });
}

template <class T>
void run(Device, const AddNormBackward<T, T>& job) {
  const int width = job.norm.width;
  const T* weight = job.norm.weight;
  std::fill_n(job.partials, int64_t{2} * job.parts * width, 0);
  rows_by_part<T>(job.rows, width, job.parts, [&](int64_t part, int64_t row) {
    const T *x = job.sum + row * width, *grad = job.grad_normed + row * width;
    T *out = job.grad_stream + row * width, *partials = job.partials + 2 * part * width;
    const Moments<T> stats = moments<T>(x, width, job.norm.eps);
    const T shift = sum<T>(width, [&](int c) { return grad[c] * weight[c]; }) / width;
    const T tilt =
        sum<T>(width, [&](int c) { return grad[c] * weight[c] * stats.standardize(x[c]); }) / width;
#pragma omp simd
    for (int c = 0; c < width; ++c) {
      const T standard = stats.standardize(x[c]);
      out[c] = stats.scale * (grad[c] * weight[c] - shift - standard * tilt);
      partials[c] += grad[c] * standard;
      partials[width + c] += grad[c];
    }
    if (!job.grad_sum) return;
#pragma omp simd
    for (int c = 0; c < width; ++c) out[c] += job.grad_sum[row * width + c];
  });
}

template <class T>
void run(Device, const BiasGelu<T>& job) {
  const int width = job.width;
  if (job.partials) std::fill_n(job.partials, int64_t{job.parts} * width, 0);
  rows_by_part<T>(job.rows, width, job.parts, [&](int64_t part, int64_t row) {
    const T *x = job.x + row * width, *bias = job.bias;
    T* out = job.out + row * width;
    if (!job.partials) {
#pragma omp simd
      for (int c = 0; c < width; ++c) out[c] = gelu(x[c] + bias[c]);
      return;
    }
    const T* grad = job.grad + row * width;
    T* partials = job.partials + part * width;
#pragma omp simd
    for (int c = 0; c < width; ++c) {
      out[c] = grad[c] * gelu_slope(x[c] + bias[c]);
      partials[c] += out[c];
    }
  });
}

IMFA_KERNELS(library) { bind_decode_roi_tokens<CpuBackend>(library); }

}  // namespace imfa::cpu
