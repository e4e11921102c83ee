// The dot products of 128 queries with all targets on the tensor cores, from coordinates that are
// rounded to float16 on their way into shared memory.
//
// The block's queries stay there, and the targets pass through in slabs of 128 points and 64 axes.
// Each of its 4 x 4 warps computes 32 x 32 products of a tile, and each lane holds 4 x 8 of those.
#pragma once

#include <cuda_fp16.h>

#include "core/launch.cuh"
#include "core/mma.cuh"

namespace pointops::half_products {

constexpr int kTileBits = 7;
constexpr int kTile = 1 << kTileBits;
constexpr int kThreads = 512;
constexpr int kSlabAxes = 64;
constexpr int kOwnQueries = 4;
constexpr int kOwnTargets = 8;

using Products = float[kOwnQueries][kOwnTargets];

// The places of a lane's queries and targets in a tile, as the tensor cores lay them out.
__device__ inline int own_query(int i) { return warp_index() / 4 * 32 + i * 8 + lane_group(); }
__device__ inline int own_target(int j) {
  return warp_index() % 4 * 32 + j / 2 * 8 + lane_in_group() * 2 + j % 2;
}

// Rows of 128 bytes in shared memory. Each row permutes its vectors, which avoids bank conflicts.
template <int kRows>
struct SwizzledRows {
  static constexpr int kVectors = 8;
  float4 vectors[kRows][kVectors];

  __device__ float4& at(int row, int vector) { return vectors[row][vector ^ (row % kVectors)]; }
};

using Slab = SwizzledRows<kTile>;

// A cloud whose rows are aligned to 16 bytes.
struct Matrix {
  const float* points;
  int length;
  int dims;

  // Four axes, or zeros outside the matrix.
  __device__ float4 load(int point, int axis) const {
    if (point >= length || axis >= dims) return {};
    return __ldg(reinterpret_cast<const float4*>(points + int64_t{point} * dims + axis));
  }
};

// A thread's share of a slab, between its load and its store.
class SlabShare {
  static constexpr int kThreadsPerRow = kSlabAxes / 4;
  static constexpr int kRowsAtOnce = kThreads / kThreadsPerRow;

 public:
  __device__ void load(const Matrix& matrix, int first_point, int first_axis) {
#pragma unroll
    for (int i = 0; i < kTile / kRowsAtOnce; ++i) {
      values_[i] = matrix.load(first_point + row(i), first_axis + 4 * part());
    }
  }

  __device__ void store(Slab& slab) const {
    struct alignas(8) Halves {
      __half2 low, high;
    };
#pragma unroll
    for (int i = 0; i < kTile / kRowsAtOnce; ++i) {
      const auto [x, y, z, w] = values_[i];
      const Halves halves{__floats2half2_rn(x, y), __floats2half2_rn(z, w)};
      uint2 bits;
      memcpy(&bits, &halves, sizeof(bits));
      reinterpret_cast<uint2*>(&slab.at(row(i), part() / 2))[part() % 2] = bits;
    }
  }

 private:
  __device__ static int row(int i) { return i * kRowsAtOnce + threadIdx.x / kThreadsPerRow; }
  __device__ static int part() { return threadIdx.x % kThreadsPerRow; }

  float4 values_[kTile / kRowsAtOnce];
};

// Loads 16 rows of 16 axes as four 8 x 8 matrices: both halves of the rows for the first 8 axes,
// and then for the others.
__device__ inline void load_operand(Slab& slab, int first_row, int step, uint32_t (&words)[4]) {
  const float4& own = slab.at(first_row + lane_index() % 16, 2 * step + lane_index() / 16);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(&own))
               : "memory");
}

__device__ inline void add_products(Slab& queries, Slab& targets, Products& sums) {
#pragma unroll
  for (int step = 0; step < kSlabAxes / 16; ++step) {
    uint32_t a[2][4], b[2][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      load_operand(queries, warp_index() / 4 * 32 + 16 * half, step, a[half]);
      load_operand(targets, warp_index() % 4 * 32 + 16 * half, step, b[half]);
    }
#pragma unroll
    for (int i = 0; i < kOwnQueries; i += 2) {
#pragma unroll
      for (int j = 0; j < kOwnTargets; j += 2) {
        float c[] = {sums[i][j], sums[i][j + 1], sums[i + 1][j], sums[i + 1][j + 1]};
        mma<c10::Half>(c, a[i / 2], b[j / 4][j / 2 % 2], b[j / 4][j / 2 % 2 + 2]);
#pragma unroll
        for (int n = 0; n < 4; ++n) sums[i + n / 2][j + n % 2] = c[n];
      }
    }
  }
}

// A block's shared memory has two slabs for the targets, in turn, and then the queries' slabs.
POINTOPS_INLINE int slab_count(int dims) { return 2 + ceil_div(dims, kSlabAxes); }

__device__ inline void load_queries(const Matrix& queries, int first, Slab* slabs) {
  for (int axis = 0; axis < queries.dims; axis += kSlabAxes) {
    SlabShare share;
    share.load(queries, first, axis);
    share.store(slabs[2 + axis / kSlabAxes]);
  }
}

// Calls `collect(scores, first_target)` for each tile. A score is `norms[target] - 2 * product`,
// and infinite beyond the last target. Two calls need a barrier between them.
template <typename Collect>
__device__ void for_each_tile(const Matrix& targets, const float* norms, Slab* slabs,
                              Collect collect) {
  SlabShare next;
  next.load(targets, 0, 0);
  int parity = 0;
  for (int first = 0; first < targets.length; first += kTile) {
    float own_norms[kOwnTargets];
#pragma unroll
    for (int j = 0; j < kOwnTargets; ++j) {
      const int target = first + own_target(j);
      own_norms[j] = target < targets.length ? norms[target] : kInfinity<float>;
    }
    Products sums = {};
    POINTOPS_NO_UNROLL
    for (int axis = 0; axis < targets.dims; axis += kSlabAxes, parity ^= 1) {
      next.store(slabs[parity]);
      __syncthreads();
      const bool ends = axis + kSlabAxes >= targets.dims;
      next.load(targets, ends ? first + kTile : first, ends ? 0 : axis + kSlabAxes);
      add_products(slabs[2 + axis / kSlabAxes], slabs[parity], sums);
    }
#pragma unroll
    for (int i = 0; i < kOwnQueries; ++i) {
#pragma unroll
      for (int j = 0; j < kOwnTargets; ++j) sums[i][j] = fmaf(-2, sums[i][j], own_norms[j]);
    }
    collect(sums, first);
  }
}

}  // namespace pointops::half_products
