// Four neighbouring values of a matrix's row.
#pragma once

#include "ops/norm/mlp/products.h"
#include "ops/norm/tiling.cuh"

namespace pointops::norm {

constexpr int kQuad = 4;
using Quad = Pack<float, kQuad>;

// Calls `body(piece, i, j)` for what the matrix has of the quad at `column` of each row. A piece is
// a pack that starts at value `j` of quad `i`. The one branch comes first, so that loads overlap.
template <int kCount, typename Body>
__device__ void for_each_piece(const Matrix& matrix, const int (&rows)[kCount], int column,
                               Body body) {
  const auto visit = [&](auto width) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      float* first = matrix.values + int64_t{rows[i]} * matrix.stride + column;
#pragma unroll
      for (int j = 0; j < kQuad; j += decltype(width)::value) {
        const bool exists =
            static_cast<unsigned>(rows[i]) < matrix.rows && column + j < matrix.columns;
        if (exists) body(*reinterpret_cast<Pack<float, decltype(width)::value>*>(first + j), i, j);
      }
    }
  };
  if (matrix.is_packed) return visit(std::integral_constant<int, kQuad>{});
  visit(std::integral_constant<int, 1>{});
}

// Values outside the matrix read as zeros.
template <int kCount>
__device__ void load_quads(const Matrix& matrix, const int (&rows)[kCount], int column,
                           Quad (&quads)[kCount]) {
#pragma unroll
  for (Quad& quad : quads) quad = {};
  for_each_piece(matrix, rows, column, [&](auto piece, int i, int j) {
    memcpy(&quads[i].values[j], &piece, sizeof(piece));
  });
}

template <int kCount>
__device__ void store_quads(const Matrix& matrix, const int (&rows)[kCount], int column,
                            const Quad (&quads)[kCount]) {
  for_each_piece(matrix, rows, column, [&](auto& piece, int i, int j) {
    auto copy = std::decay_t<decltype(piece)>{};
    memcpy(&copy, &quads[i].values[j], sizeof(copy));
    piece = copy;
  });
}

// A thread's share of kRows by kColumns values: the same four columns of every kLanes-th row.
template <int kRows, int kColumns>
struct Share {
  static constexpr int kQuads = kColumns / kQuad;
  static constexpr int kLanes = kThreads / kQuads;
  static constexpr int kCount = ceil_div(kRows, kLanes);

  static __device__ int column() { return threadIdx.x % kQuads * kQuad; }
  static __device__ int row(int i) { return threadIdx.x / kQuads + i * kLanes; }
};

}  // namespace pointops::norm
