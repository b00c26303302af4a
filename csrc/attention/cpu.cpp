// Attention over any number of tokens, for inference on a CPU.
//
// A task is one head of 64 queries, which passes over the keys in blocks with a running softmax.
// Every matrix here has a column for each query, so all vector work runs across the queries.
#include <limits>

#include "cpu/backend.h"
#include "cpu/matrix.h"

namespace imfa::cpu {

constexpr int kQueries = 64, kKeys = 64, kMaxHeadWidth = 128;

template <class T>
struct LongAttention {
  const T *q, *k, *v;   // [images, heads, queries or keys, width]
  const bool* padding;  // [images, keys], or null
  T* out;               // [images, queries, heads, value_width]
  int heads, queries, keys, key_width, value_width;
  T scale;
};

template <class S, class T>
class QueryBlock {
 public:
  explicit QueryBlock(const LongAttention<T>& job) : job_(job) {}

  // `head` counts across the images.
  void attend(int64_t head, int first) {
    const int count = std::min(kQueries, job_.queries - first);
    const T* q = job_.q + (head * job_.queries + first) * job_.key_width;
    for (int query = 0; query < count; ++query) {
      for (int c = 0; c < job_.key_width; ++c) {
        q_.at[c][query] = job_.scale * q[query * job_.key_width + c];
      }
    }
    std::fill_n(peaks_, kQueries, std::numeric_limits<T>::lowest());
    std::fill_n(totals_, kQueries, 0);
    for (int c = 0; c < job_.value_width; ++c) std::fill_n(mixed_.at[c], kQueries, 0);
    for (int key = 0; key < job_.keys; key += kKeys) add_keys(head, key);

    const int64_t image = head / job_.heads;
    for (int query = 0; query < count; ++query) {
      const int64_t token = image * job_.queries + first + query;
      T* out = job_.out + (token * job_.heads + head % job_.heads) * job_.value_width;
      const T share = 1 / totals_[query];
      for (int c = 0; c < job_.value_width; ++c) out[c] = share * mixed_.at[c][query];
    }
  }

 private:
  static constexpr int kRows = S::kRegisters / 4;

  template <class Body>
  static void across(const Body& body) {
#pragma omp simd
    for (int query = 0; query < kQueries; ++query) body(query);
  }

  void add_keys(int64_t head, int first) {
    const int count = std::min(kKeys, job_.keys - first);
    const int64_t start = head * job_.keys + first;
    multiply<S, kRows, T>({job_.k + start * job_.key_width, job_.key_width}, q_.matrix(),
                          scores_.matrix(), count, job_.key_width, kQueries);
    T peaks[kQueries], fades[kQueries];
    across([&](int i) { peaks[i] = peaks_[i]; });
    for (int key = 0; key < count; ++key) {
      T* row = scores_.at[key];
      if (job_.padding && job_.padding[head / job_.heads * job_.keys + first + key]) {
        std::fill_n(row, kQueries, -std::numeric_limits<T>::infinity());
      }
      across([&](int i) { peaks[i] = row[i] > peaks[i] ? row[i] : peaks[i]; });
    }
    across([&](int i) {
      fades[i] = exp_nonpositive(peaks_[i] - peaks[i]);
      peaks_[i] = peaks[i];
      totals_[i] *= fades[i];
    });
    for (int key = 0; key < count; ++key) {
      T* row = scores_.at[key];
      across([&](int i) { totals_[i] += row[i] = exp_nonpositive(row[i] - peaks[i]); });
    }
    for (int c = 0; c < job_.value_width; ++c) across([&](int i) { mixed_.at[c][i] *= fades[i]; });
    multiply<S, kRows, T>({job_.v + start * job_.value_width, 1, job_.value_width},
                          scores_.matrix(), mixed_.matrix(), job_.value_width, count, kQueries,
                          true);
  }

  const LongAttention<T>& job_;
  Array<T, kMaxHeadWidth, kQueries> q_, mixed_;
  Array<T, kKeys, kQueries> scores_;
  alignas(64) T peaks_[kQueries], totals_[kQueries];
};

Tensor long_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                      const std::optional<Tensor>& padding, double scale) {
  const int images = size_of(q, 0), heads = size_of(q, 1), queries = size_of(q, 2);
  const int keys = size_of(k, 2), key_width = size_of(k, 3), value_width = size_of(v, 3);
  STD_TORCH_CHECK(std::max(key_width, value_width) <= kMaxHeadWidth, "imfa: heads are too wide");
  const Tensor out = allocate(q, {images, queries, int64_t{heads} * value_width});
  CpuBackend::dispatch(q, [&](auto type) {
    using T = typename decltype(type)::type;
    const auto heads_of = [&](const Tensor& tensor, int tokens, int width) {
      return input<T>(tensor, q, q.scalar_type(), {images, heads, tokens, width});
    };
    const LongAttention<T> job{heads_of(q, queries, key_width),
                               heads_of(k, keys, key_width),
                               heads_of(v, keys, value_width),
                               input<bool>(padding, q, ScalarType::Bool, {images, keys}),
                               output<T>(out),
                               heads,
                               queries,
                               keys,
                               key_width,
                               value_width,
                               T(scale)};
    const int blocks = ceil_div(queries, kQueries);
    const int64_t tasks = int64_t{images} * heads * blocks;
    parallel<T>(tasks, int64_t{keys} * kQueries, [&](auto simd, int64_t begin, int64_t end) {
      QueryBlock<decltype(simd), T> block(job);
      for (int64_t task = begin; task < end; ++task) {
        block.attend(task / blocks, task % blocks * kQueries);
      }
    });
  });
  return out;
}

IMFA_KERNELS(library) { library.impl("long_attention", TORCH_BOX(&long_attention)); }

}  // namespace imfa::cpu
