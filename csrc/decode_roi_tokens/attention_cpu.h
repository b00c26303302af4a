// Attention over at most 64 tokens, one head at a time and all of it in the first-level cache.
//
// Scores are kept as [key][query], so that the softmax runs down the columns and is vectorised
// across queries with no horizontal sums.
#pragma once

#include "cpu/matrix.h"
#include "decode_roi_tokens/jobs.h"

namespace imfa::cpu {

template <class S, class T>
class Head {
 public:
  explicit Head(const Attention<T>& job) : job_(job), tokens_(job.tokens) {}

  void forward(int64_t task) {
    attend(task);
    mix(weights_.matrix().transposed(), v_, job_.out + job_.offset(task, 1), job_.width());
  }

  void backward(int64_t task) {
    attend(task);
    copy(job_.grad + job_.offset(task, 1), job_.width(), grad_);
    score(v_, grad_, grad_scores_);
    T means[kMaxTokens] = {};
    each_score([&](int key, int query) {
      means[query] += weights_.at[key][query] * grad_scores_.at[key][query];
    });
    each_score([&](int key, int query) {
      T& grad = grad_scores_.at[key][query];
      grad = T(kAttentionScale) * weights_.at[key][query] * (grad - means[query]);
    });
    const int64_t width = job_.width();
    T* out = job_.out + job_.offset(task, 3);
    mix(grad_scores_.matrix().transposed(), k_, out, 3 * width);
    mix(grad_scores_.matrix(), q_, out + width, 3 * width);
    mix(weights_.matrix(), grad_, out + 2 * width, 3 * width);
  }

 private:
  static constexpr int kRows = S::kRegisters == 32 ? 7 : 6;  // 7 divides an RoI's 49 tokens
  using Tokens = Array<T, kMaxTokens, kHeadWidth>;
  using Scores = Array<T, kMaxTokens, kMaxTokens>;

  // A head's rows lie far apart, often by a power of two, so they would evict each other.
  void copy(const T* source, int64_t stride, Tokens& target) {
    for (int token = 0; token < tokens_; ++token) {
#pragma omp simd
      for (int c = 0; c < kHeadWidth; ++c) target.at[token][c] = source[token * stride + c];
    }
  }

  template <class Body>
  void each_score(const Body& body) {
    for (int key = 0; key < tokens_; ++key) {
#pragma omp simd
      for (int query = 0; query < kMaxTokens; ++query) body(key, query);
    }
  }

  void score(Tokens& keys, Tokens& queries, Scores& out) {
    for (int token = 0; token < tokens_; ++token) {
      for (int c = 0; c < kHeadWidth; ++c) columns_.at[c][token] = queries.at[token][c];
    }
    multiply<S, kRows, T>(keys.matrix(), columns_.matrix(), out.matrix(), tokens_, kHeadWidth,
                          kMaxTokens);
  }

  void mix(Matrix<T> weights, Tokens& values, T* out, int64_t stride) {
    multiply<S, kRows, T>(weights, values.matrix(), {out, stride}, tokens_, tokens_, kHeadWidth);
  }

  // Loads the head and leaves its softmax in weights_.
  void attend(int64_t task) {
    const int64_t width = job_.width();
    const T* qkv = job_.qkv + job_.offset(task, 3);
    copy(qkv, 3 * width, q_);
    copy(qkv + width, 3 * width, k_);
    copy(qkv + 2 * width, 3 * width, v_);
    score(k_, q_, weights_);
    auto& w = weights_.at;
    T peaks[kMaxTokens], totals[kMaxTokens] = {};
    std::copy_n(w[0], kMaxTokens, peaks);
    each_score([&](int key, int query) {
      peaks[query] = w[key][query] > peaks[query] ? w[key][query] : peaks[query];
    });
    each_score([&](int key, int query) {
      w[key][query] = exp_nonpositive(T(kAttentionScale) * (w[key][query] - peaks[query]));
      totals[query] += w[key][query];
    });
    for (T& total : totals) total = 1 / total;
    each_score([&](int key, int query) { w[key][query] *= totals[query]; });
  }

  const Attention<T>& job_;
  const int tokens_;
  Tokens q_, k_, v_, grad_;
  Array<T, kHeadWidth, kMaxTokens> columns_;
  Scores weights_, grad_scores_;
};

template <class T>
void run(Device, const Attention<T>& job) {
  const int64_t tasks = int64_t{job.sequences} * job.heads;
  parallel<T>(tasks, job.tokens * kMaxTokens * 4, [&](auto simd, int64_t begin, int64_t end) {
    Head<decltype(simd), T> head(job);
    for (int64_t task = begin; task < end; ++task) {
      job.grad ? head.backward(task) : head.forward(task);
    }
  });
}

}  // namespace imfa::cpu
