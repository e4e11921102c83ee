// Four neighbouring values of a matrix's row.
#pragma once

#include "ops/norm/mlp/products.h"
#include "ops/norm/tiling.cuh"

namespace pointops::norm {

constexpr int kQuad = 4;
using Quad = Pack<float, kQuad>;

// Values outside the matrix read as zeros.
__device__ inline Quad load_quad(const Matrix& matrix, int row, int column) {
  Quad quad{};
  const float* first = matrix.values + int64_t{row} * matrix.stride + column;
  const int count = static_cast<unsigned>(row) < matrix.rows ? matrix.columns - column : 0;
  if (matrix.is_packed) {
    if (count > 0) quad = *reinterpret_cast<const Quad*>(first);
  } else {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (i < count) quad.values[i] = first[i];
    }
  }
  return quad;
}

__device__ inline void store_quad(const Matrix& matrix, int row, int column, const Quad& quad) {
  float* first = matrix.values + int64_t{row} * matrix.stride + column;
  const int count = row < matrix.rows ? matrix.columns - column : 0;
  if (matrix.is_packed) {
    if (count > 0) *reinterpret_cast<Quad*>(first) = quad;
  } else {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (i < count) first[i] = quad.values[i];
    }
  }
}

// A thread's share of kRows by kColumns values: the same four columns of every kLanes-th row.
template <int kRows, int kColumns>
struct Share {
  static constexpr int kQuads = kColumns / kQuad;
  static constexpr int kLanes = kThreads / kQuads;
  static constexpr int kCount = ceil_div(kRows, kLanes);
  Quad quads[kCount];

  static __device__ int column() { return threadIdx.x % kQuads * kQuad; }
  static __device__ int row(int i) { return threadIdx.x / kQuads + i * kLanes; }
};

}  // namespace pointops::norm
