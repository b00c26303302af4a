// Small matrix products, for operands that are already in the cache.
#pragma once

#include "cpu/simd.h"

namespace imfa::cpu {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride = 1;

  Matrix from(int row, int column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
  operator Matrix<const T>() const { return {data, row_stride, column_stride}; }
};

template <class T, int kRows, int kColumns>
struct alignas(64) Array {
  T at[kRows][kColumns] = {};

  Matrix<T> matrix() { return {at[0], kColumns}; }
};

// kRows rows and two vectors of the product, summed in registers.
template <class S, int kRows, class T>
void multiply_block(Matrix<const T> a, Matrix<const T> b, Matrix<T> c, int depth, bool add) {
  typename S::Vector sums[kRows][2] = {};
  for (int k = 0; k < depth; ++k) {
    const typename S::Vector left = S::at(b.data + k * b.row_stride);
    const typename S::Vector right = S::at(b.data + k * b.row_stride + S::kLanes);
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) {
      const T factor = a.data[i * a.row_stride + k * a.column_stride];
      sums[i][0] += factor * left;
      sums[i][1] += factor * right;
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < 2 * kRows; ++i) {
    T* out = c.data + i / 2 * c.row_stride + i % 2 * S::kLanes;
    if (add) sums[i / 2][i % 2] += S::at(out);
    S::at(out) = sums[i / 2][i % 2];
  }
}

// c[rows, columns] = a[rows, depth] b[depth, columns], or += with `add`, kRows rows at a time.
// b and c have adjacent columns, in a multiple of 32.
template <class S, int kRows, class T>
void multiply(Matrix<const T> a, Matrix<const T> b, Matrix<T> c, int rows, int depth, int columns,
              bool add = false) {
  for (int column = 0; column < columns; column += 2 * S::kLanes) {
    int row = 0;
    for (; row + kRows <= rows; row += kRows) {
      multiply_block<S, kRows>(a.from(row, 0), b.from(0, column), c.from(row, column), depth, add);
    }
    for (; row < rows; ++row) {
      multiply_block<S, 1>(a.from(row, 0), b.from(0, column), c.from(row, column), depth, add);
    }
  }
}

}  // namespace imfa::cpu
