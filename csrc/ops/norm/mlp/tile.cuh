// A block's tile of a matrix product on the tensor cores.
//
// The operands go through registers into shared memory, one panel at a time, so that a deferred
// norm can be applied on the way. The next panels are in flight while these are multiplied.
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

// A deferred norm's lines for kCount columns, in shared memory. Columns past the end give 0.
template <int kCount>
struct alignas(Quad) Lines {
  float mean[kCount], scale[kCount], bias[kCount];

  __device__ void fill(const Operand& operand, int first) {
    for (int i = threadIdx.x; operand.is_deferred && i < kCount; i += kThreads) {
      const bool exists = first + i < operand.matrix.columns;
      const Line<float> line = exists ? operand.transform.line(first + i) : Line<float>{};
      mean[i] = line.mean;
      scale[i] = line.scale;
      bias[i] = line.bias;
    }
  }

  __device__ void read(int first, Line<float> (&lines)[kQuad]) const {
    const auto quad = [&](const float* all) { return *reinterpret_cast<const Quad*>(all + first); };
    const Quad means = quad(mean), scales = quad(scale), biases = quad(bias);
#pragma unroll
    for (int i = 0; i < kQuad; ++i)
      lines[i] = {means.values[i], scales.values[i], biases.values[i]};
  }
};

// A thread's share of kRows by kColumns values: the same four columns of every kLanes-th row.
template <int kRows, int kColumns>
struct Share {
  static constexpr int kQuads = kColumns / kQuad;
  static constexpr int kLanes = kThreads / kQuads;
  static constexpr int kCount = kRows / kLanes;
  Quad quads[kCount];

  static __device__ int column() { return threadIdx.x % kQuads * kQuad; }
  static __device__ int row(int i) { return threadIdx.x / kQuads + i * kLanes; }

  __device__ void fetch(const Matrix& matrix, int top, int left) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) quads[i] = load_quad(matrix, top + row(i), left + column());
  }

  template <int kLines>
  __device__ void activate(const Lines<kLines>& all, int left) {
    Line<float> lines[kQuad];
    all.read(left + column(), lines);
#pragma unroll
    for (Quad& quad : quads) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const float value = lines[i](quad.values[i]);
        quad.values[i] = value < 0 ? 0 : value;
      }
    }
  }
};

// kSide by kDepth values of an operand in shared memory, laid out as in the operand. The product
// sums over the depth. The padding keeps the reads of a warp in different banks.
template <int kSide, int kDepth, bool kIsDepthLast>
struct Panel {
  static constexpr int kRows = kIsDepthLast ? kSide : kDepth;
  static constexpr int kColumns = kIsDepthLast ? kDepth : kSide;
  using Part = Share<kRows, kColumns>;
  alignas(Quad) uint32_t bits[kRows][kColumns + (kIsDepthLast ? 4 : 8)];

  __device__ uint32_t at(int side, int depth) const {
    return kIsDepthLast ? bits[side][depth] : bits[depth][side];
  }

  __device__ void store(const Part& part) {
#pragma unroll
    for (int i = 0; i < Part::kCount; ++i) {
      Pack<uint32_t, kQuad> rounded{};
#if __CUDA_ARCH__ >= 800
#pragma unroll
      for (int j = 0; j < kQuad; ++j) {
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded.values[j]) : "f"(part.quads[i].values[j]));
      }
#endif
      *reinterpret_cast<Pack<uint32_t, kQuad>*>(&bits[Part::row(i)][Part::column()]) = rounded;
    }
  }
};

// The sums of kHeight by kWidth results. The warps lie in a grid that is kAcross wide, and each
// owns fragments of 16 by 8.
template <int kHeight, int kWidth, int kAcross>
class Tile {
 public:
  // Adds the product of two panels, of which only the first `depth` terms are not zero.
  template <int kDepth, bool kIsLeftDepthLast, bool kIsRightDepthLast>
  __device__ void add(const Panel<kHeight, kDepth, kIsLeftDepthLast>& left,
                      const Panel<kWidth, kDepth, kIsRightDepthLast>& right, int depth) {
    if (depth >= kDepth) {
#pragma unroll
      for (int k = 0; k < kDepth; k += kStep) add_step(left, right, k + in_group());
    } else {
#pragma unroll 1
      for (int k = 0; k < depth; k += kStep) add_step(left, right, k + in_group());
    }
  }

  // Calls `use(row, column, pair)` for each two neighbouring sums that the thread holds.
  template <typename Use>
  __device__ void for_each_pair(Use use) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kOver; ++j) {
        const float (&sums)[4] = sums_[i][j];
        const int column = left_of(j) + 2 * in_group();
        use(top_of(i) + group(), column, float2{sums[0], sums[1]});
        use(top_of(i) + group() + 8, column, float2{sums[2], sums[3]});
      }
    }
  }

 private:
  static constexpr int kStep = 8;
  static constexpr int kDown = kHeight / (kThreads / kWarpSize / kAcross) / 16;
  static constexpr int kOver = kWidth / kAcross / 8;

  static __device__ int group() { return lane_index() / 4; }
  static __device__ int in_group() { return lane_index() % 4; }
  static __device__ int top_of(int i) {
    return (threadIdx.x / kWarpSize / kAcross * kDown + i) * 16;
  }
  static __device__ int left_of(int j) {
    return (threadIdx.x / kWarpSize % kAcross * kOver + j) * 8;
  }

  template <typename Left, typename Right>
  __device__ void add_step(const Left& left, const Right& right, int k) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kOver; ++j) {
        const int row = top_of(i) + group(), column = left_of(j) + group();
        float (&sums)[4] = sums_[i][j];
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, "
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(left.at(row, k)), "r"(left.at(row + 8, k)), "r"(left.at(row, k + 4)),
              "r"(left.at(row + 8, k + 4)), "r"(right.at(column, k)), "r"(right.at(column, k + 4)));
      }
    }
#endif
  }

  float sums_[kDown][kOver][4] = {};
};

}  // namespace pointops::norm
