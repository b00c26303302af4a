// Attention over at most 64 tokens on tensor cores, for 16-bit types. One block takes one head,
// and each of its four warps takes 16 tokens, so the softmax never leaves the registers.
//
// In an accumulator tile, lane l holds columns 2 (l % 4) and the next, of rows l / 4 and l / 4 + 8.
#pragma once

#include "cuda/warp.cuh"
#include "decode_roi_tokens/jobs.h"

namespace imfa::cuda {

constexpr int kWarpTokens = kMaxTokens / kBlockWarps;

// Rows are padded by 16 bytes, so that eight of them fall in different banks.
template <class T, int kColumns>
struct alignas(16) Shared {
  T at[kMaxTokens][kColumns + 8];
};

template <class T>
using Tokens = Shared<T, kHeadWidth>;

using Chunk = Pack<uint32_t, 4>;

// This warp's 16 rows of a matrix, as accumulators.
template <int kColumns>
struct Rows {
  float tiles[kColumns / 8][4];

  // Calls body(tile, i, half) for each of this lane's values; half says which of its two rows.
  template <class Body>
  __device__ static void each(const Body& body) {
#pragma unroll
    for (int tile = 0; tile < kColumns / 8; ++tile) {
#pragma unroll
      for (int i = 0; i < 4; ++i) body(tile, i, i / 2);
    }
  }

  template <class T>
  __device__ uint32_t pair(int tile, int half) const {
    return narrow_pair<T>(tiles[tile][2 * half], tiles[tile][2 * half + 1]);
  }

  template <class T>
  __device__ void put(Shared<T, kColumns>& target) const {
    const int row = warp_in_block() * kWarpTokens + lane() / 4;
    each([&](int tile, int i, int half) {
      T* at = &target.at[row + 8 * half][8 * tile + 2 * (lane() % 4)];
      if (i % 2 == 0) *reinterpret_cast<uint32_t*>(at) = pair<T>(tile, half);
    });
  }
};

// Calls body(token, column) for this lane's 16-byte chunks of its warp's rows.
template <class Body>
__device__ void each_chunk(const Body& body) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    body(warp_in_block() * kWarpTokens + lane() / 4 + 8 * half, lane() % 4 * 8);
  }
}

// Rows past the last token become zero.
template <class T>
__device__ void fetch(const T* source, int64_t stride, int tokens, Tokens<T>& target) {
  each_chunk([&](int token, int column) {
    *reinterpret_cast<Chunk*>(&target.at[token][column]) =
        token < tokens ? *reinterpret_cast<const Chunk*>(source + token * stride + column)
                       : Chunk{};
  });
}

// Goes through this warp's rows of `staging`, to store 16 bytes at a time.
template <class T>
__device__ void emit(const Rows<kHeadWidth>& rows, Tokens<T>& staging, T* out, int64_t stride,
                     int tokens) {
  __syncwarp();
  rows.put(staging);
  __syncwarp();
  each_chunk([&](int token, int column) {
    if (token >= tokens) return;
    *reinterpret_cast<Chunk*>(out + token * stride + column) =
        *reinterpret_cast<const Chunk*>(&staging.at[token][column]);
  });
}

// This warp's rows of a b^T.
template <class T>
__device__ Rows<kMaxTokens> score(const Tokens<T>& a, const Tokens<T>& b) {
  uint32_t low[4], high[4];
  const T* row = &a.at[warp_in_block() * kWarpTokens + lane() % 16][lane() / 16 * 8];
  load_matrices<false>(low, row);
  load_matrices<false>(high, row + 16);
  Rows<kMaxTokens> out{};
#pragma unroll
  for (int tile = 0; tile < kMaxTokens / 8; ++tile) {
    uint32_t right[4];
    load_matrices<false>(right, &b.at[8 * tile + lane() % 8][lane() / 8 * 8]);
    multiply_add<T>(out.tiles[tile], low, right[0], right[1]);
    multiply_add<T>(out.tiles[tile], high, right[2], right[3]);
  }
  return out;
}

// This warp's rows of weights * values, where weights(step, out) gives 16 columns of the former.
template <class T, class Weights>
__device__ Rows<kHeadWidth> mix_with(const Weights& weights, const Tokens<T>& values) {
  Rows<kHeadWidth> out{};
#pragma unroll
  for (int step = 0; step < kMaxTokens / 16; ++step) {
    uint32_t left[4];
    weights(step, left);
#pragma unroll
    for (int tile = 0; tile < kHeadWidth / 8; tile += 2) {
      uint32_t right[4];
      load_matrices<true>(right, &values.at[16 * step + lane() % 16][8 * (tile + lane() / 16)]);
      multiply_add<T>(out.tiles[tile], left, right[0], right[1]);
      multiply_add<T>(out.tiles[tile + 1], left, right[2], right[3]);
    }
  }
  return out;
}

template <class T>
__device__ Rows<kHeadWidth> mix(const Rows<kMaxTokens>& weights, const Tokens<T>& values) {
  return mix_with(
      [&](int step, uint32_t (&out)[4]) {
#pragma unroll
        for (int i = 0; i < 4; ++i) out[i] = weights.pair<T>(2 * step + i / 2, i % 2);
      },
      values);
}

template <class T>
__device__ Rows<kHeadWidth> mix_transposed(const Shared<T, kMaxTokens>& weights,
                                           const Tokens<T>& values) {
  const int row = lane() % 8 + lane() / 16 * 8;
  const int column = warp_in_block() * kWarpTokens + lane() / 8 % 2 * 8;
  return mix_with(
      [&](int step, uint32_t (&out)[4]) {
        load_matrices<true>(out, &weights.at[16 * step + row][column]);
      },
      values);
}

template <class T>
struct Head {
  Tokens<T> q, k, v;

  __device__ void fetch_from(const Attention<T>& job) {
    const T* qkv = job.qkv + job.offset(blockIdx.x, 3);
    fetch(qkv, 3 * job.width(), job.tokens, q);
    fetch(qkv + job.width(), 3 * job.width(), job.tokens, k);
    fetch(qkv + 2 * job.width(), 3 * job.width(), job.tokens, v);
  }

  // This warp's rows of the attention weights.
  __device__ Rows<kMaxTokens> softmax(int tokens) const {
    Rows<kMaxTokens> w = score(q, k);
    float peak[2] = {-INFINITY, -INFINITY}, total[2] = {};
    w.each([&](int tile, int i, int half) {
      const int key = 8 * tile + 2 * (lane() % 4) + i % 2;
      w.tiles[tile][i] = key < tokens ? w.tiles[tile][i] * float(kAttentionScale) : -INFINITY;
      peak[half] = fmaxf(peak[half], w.tiles[tile][i]);
    });
    for (float& value : peak) {
      value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, 1));
      value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, 2));
    }
    w.each([&](int tile, int i, int half) {
      w.tiles[tile][i] = exp_nonpositive(w.tiles[tile][i] - peak[half]);
      total[half] += w.tiles[tile][i];
    });
    for (float& value : total) value = 1 / warp_sum<4>(value);
    w.each([&](int tile, int i, int half) { w.tiles[tile][i] *= total[half]; });
    return w;
  }
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    attention_kernel(const __grid_constant__ Attention<T> job) {
  __shared__ Head<T> head;
  head.fetch_from(job);
  __syncthreads();
  emit(mix(head.softmax(job.tokens), head.v), head.q, job.out + job.offset(blockIdx.x, 1),
       job.width(), job.tokens);
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    attention_backward_kernel(const __grid_constant__ Attention<T> job) {
  __shared__ Head<T> head;
  __shared__ Tokens<T> grad;
  __shared__ Shared<T, kMaxTokens> all_weights, all_grad_scores;
  const int64_t width = job.width();
  head.fetch_from(job);
  fetch(job.grad + job.offset(blockIdx.x, 1), width, job.tokens, grad);
  __syncthreads();

  // Here a warp's rows are queries.
  const Rows<kMaxTokens> w = head.softmax(job.tokens);
  Rows<kMaxTokens> d = score(grad, head.v);
  float mean[2] = {};
  d.each([&](int tile, int i, int half) { mean[half] += w.tiles[tile][i] * d.tiles[tile][i]; });
  for (float& value : mean) value = warp_sum<4>(value);
  d.each([&](int tile, int i, int half) {
    d.tiles[tile][i] = float(kAttentionScale) * w.tiles[tile][i] * (d.tiles[tile][i] - mean[half]);
  });
  w.put(all_weights);
  d.put(all_grad_scores);
  const Rows<kHeadWidth> grad_q = mix(d, head.k);
  __syncthreads();

  // Here they are keys, and k is free for staging.
  T* out = job.out + job.offset(blockIdx.x, 3);
  emit(grad_q, head.k, out, 3 * width, job.tokens);
  emit(mix_transposed(all_grad_scores, head.q), head.k, out + width, 3 * width, job.tokens);
  emit(mix_transposed(all_weights, grad), head.k, out + 2 * width, 3 * width, job.tokens);
}

template <class T>
void run(Device device, const Attention<T>& job) {
  if constexpr (sizeof(T) == 2) {
    if (!aligned(job.qkv, job.grad)) throw std::invalid_argument("imfa: misaligned attention");
    launch(device, job.grad ? attention_backward_kernel<T> : attention_kernel<T>,
           int64_t{job.sequences} * job.heads * kBlockWarps, job);
  } else {
    throw std::invalid_argument("imfa: the CUDA attention kernel takes float16 and bfloat16");
  }
}

}  // namespace imfa::cuda
