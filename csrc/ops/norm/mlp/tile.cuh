// A block's tile of a matrix product on the tensor cores.
//
// Panels of both operands are copied asynchronously into a ring in shared memory, several steps
// ahead of their use. A warp applies a deferred norm, and rounds to TF32, as it reads them.
#pragma once

#include "core/mma.cuh"
#include "ops/norm/mlp/quads.cuh"

namespace pointops::norm {

constexpr int kSharedBytes = 99 * 1024;  // What every GPU with TF32 allows a block.
constexpr int kResidentBlocks = 2;
constexpr int kFragment = 16;  // The side of a fragment, whose depth is half that.

// The GPUs before Ampere never run these kernels, and could not assemble them.
#if __CUDA_ARCH__ >= 800
#define POINTOPS_AMPERE_ASM(...) asm volatile(__VA_ARGS__)
#else
#define POINTOPS_AMPERE_ASM(...) __trap()
#endif

// A thread's part of a fragment is at these two places along the side and along the depth.
__device__ inline int side_in_fragment(int i) { return lane_group() + i % 2 * 8; }
__device__ inline int depth_in_fragment(int i) { return lane_in_group() + i / 2 * 4; }

// A deferred norm's lines for kCount columns from `first` on. Columns past the end give 0.
template <int kCount>
__device__ void fill_lines(Line<float> (&lines)[kCount], const Operand& operand, int first) {
  for (int i = threadIdx.x; operand.is_deferred && i < kCount; i += kThreads) {
    const bool exists = first + i < operand.matrix.columns;
    lines[i] = exists ? operand.transform.line(first + i) : Line<float>{};
  }
}

__device__ inline float activate(const Line<float>& line, float x) {
  float value = line(x);
  POINTOPS_AMPERE_ASM("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(value));
  return value;
}

// kSide by kDepth values of an operand, laid out as in the operand. The product sums over the
// depth. The padding keeps the reads of a warp in different banks.
template <int kSide, int kDepth, bool kIsDepthLast>
struct Panel {
  static constexpr int kRows = kIsDepthLast ? kSide : kDepth;
  static constexpr int kColumns = kIsDepthLast ? kDepth : kSide;
  alignas(Quad) float values[kRows][kColumns + (kIsDepthLast ? 4 : 8)];

  // Starts to copy. Values outside the matrix become zeros.
  __device__ void fetch(const Matrix& matrix, int side, int depth) {
    using Part = Share<kRows, kColumns>;
    const int top = kIsDepthLast ? side : depth;
    const int column = (kIsDepthLast ? depth : side) + Part::column();
    const auto for_each_quad = [&](auto copy) {
#pragma unroll
      for (int i = 0; i < Part::kCount; ++i) {
        const int row = top + Part::row(i);
        if (kRows % Part::kLanes != 0 && Part::row(i) >= kRows) break;
        copy(shared_address(&values[Part::row(i)][Part::column()]),
             matrix.values + int64_t{row} * matrix.stride + column,
             static_cast<unsigned>(row) < matrix.rows ? matrix.columns - column : 0);
      }
    };
    if (matrix.is_packed) {
      return for_each_quad(
          [](uint32_t to, const float* from, int count) { copy_async(to, from, count > 0); });
    }
    for_each_quad([](uint32_t to, const float* from, int count) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        POINTOPS_AMPERE_ASM("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to + 4 * i),
                            "l"(from + i), "r"(i < count ? 4 : 0));
      }
    });
  }

  // The tensor cores want the middle two values of the right operand's fragment swapped.
  template <bool kIsRight>
  __device__ Quad fragment(int side, int depth) const {
    const auto swapped = [](int i) { return kIsRight ? i % 2 * 2 + i / 2 : i; };
    Quad part{};
    if constexpr (kIsDepthLast) {
      const int i = swapped(lane_index() / 8);
      const float* row = &values[side + i % 2 * 8 + lane_index() % 8][depth + i / 2 * 4];
      POINTOPS_AMPERE_ASM(
          "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=f"(part.values[0]),
          "=f"(part.values[1]), "=f"(part.values[2]),
          "=f"(part.values[3]) : "r"(shared_address(row)));
    } else {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        part.values[swapped(i)] = values[depth + depth_in_fragment(i)][side + side_in_fragment(i)];
      }
    }
    return part;
  }
};

// Hands out the steps of a ring in turn. `fetch(step)` starts the copies of the next one.
template <typename Step, int kSteps, typename Fetch>
class Pipeline {
 public:
  __device__ Pipeline(Step (&ring)[kSteps], Fetch fetch) : ring_(ring), fetch_(fetch) {
#pragma unroll 1
    for (int i = 0; i < kSteps - 1; ++i) start(i);
  }
  __device__ ~Pipeline() { wait_for_copies<0>(); }

  // The whole block must call this, once it has finished with the step before. Until then, it may
  // reuse that one's memory.
  __device__ Step& next() {
    wait_for_copies<kSteps - 2>();
    __syncthreads();
    start(place_);
    place_ = place_ == kSteps - 1 ? 0 : place_ + 1;
    return current();
  }

  __device__ Step& current() const { return ring_[place_]; }

 private:
  __device__ void start(int place) {
    fetch_(ring_[place]);
    commit_copies();
  }

  Step* ring_;
  Fetch fetch_;
  int place_ = kSteps - 1;
};

// The sums of kHeight by kWidth results. The warps lie in a grid that is kAcross wide. Each band of
// rows has one row of every warp's fragments.
template <int kHeight, int kWidth, int kAcross>
class Tile {
 public:
  static constexpr int kBandRows = kThreads / kWarpSize / kAcross * kFragment;
  static constexpr int kBands = kHeight / kBandRows;

  static __device__ int top_in_band() { return threadIdx.x / kWarpSize / kAcross * kFragment; }

  // Adds the product of two panels, which hold zeros past `terms`. The left one's values go through
  // `prepare(value, band, depth, i)`, where they are value `i` of the fragment that starts at
  // `depth`.
  template <int kDepth, bool kIsLeftDepthLast, bool kIsRightDepthLast, typename Prepare>
  __device__ void add(const Panel<kHeight, kDepth, kIsLeftDepthLast>& left,
                      const Panel<kWidth, kDepth, kIsRightDepthLast>& right, int terms,
                      Prepare prepare) {
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += kFragment / 2) {
      if (depth > 0 && depth % kFragment == 0 && depth >= terms) break;
      Quad a[kBands];
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        a[band] = left.template fragment<false>(band * kBandRows + top_in_band(), depth);
      }
      Bits rows[kBands];
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
#pragma unroll
        for (int i = 0; i < kQuad; ++i)
          a[band].values[i] = prepare(a[band].values[i], band, depth, i);
        rows[band] = rounded(a[band]);
      }
#pragma unroll
      for (int j = 0; j < kOver; ++j) {
        const Bits columns = rounded(right.template fragment<true>(left_of(j), depth));
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          multiply(sums_[band][j][0], rows[band], columns.values[0], columns.values[1]);
          multiply(sums_[band][j][1], rows[band], columns.values[2], columns.values[3]);
        }
      }
    }
  }

  // Calls `use(row in the band, column, pair)` for each two neighbouring sums of the thread.
  template <typename Use>
  __device__ void for_each_pair(int band, Use use) const {
#pragma unroll
    for (int j = 0; j < 2 * kOver; ++j) {
      const float (&sums)[4] = sums_[band][j / 2][j % 2];
      const int column = left_of(0) + j * 8 + lane_in_group() * 2;
      use(top_in_band() + side_in_fragment(0), column, float2{sums[0], sums[1]});
      use(top_in_band() + side_in_fragment(1), column, float2{sums[2], sums[3]});
    }
  }

 private:
  using Bits = Pack<uint32_t, kQuad>;
  static constexpr int kOver = kWidth / kAcross / kFragment;

  static __device__ int left_of(int j) {
    return (threadIdx.x / kWarpSize % kAcross * kOver + j) * kFragment;
  }

  // The tensor cores would cut the low bits off, which shrinks every product. Hopper has a
  // quicker instruction than that of `round_to_tf32`, and here a value is rounded once for all
  // uses.
  static __device__ Bits rounded(const Quad& quad) {
    Bits bits{};
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
#if __CUDA_ARCH__ >= 900
      asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits.values[i]) : "f"(quad.values[i]));
#elif __CUDA_ARCH__ >= 800
      bits.values[i] = round_to_tf32(__float_as_uint(quad.values[i]));
#endif
    }
    return bits;
  }

  static __device__ void multiply(float (&sums)[4], const Bits& a, uint32_t b0, uint32_t b1) {
    POINTOPS_AMPERE_ASM(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};" : "+f"(sums[0]),
        "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a.values[0]), "r"(a.values[1]),
        "r"(a.values[2]), "r"(a.values[3]), "r"(b0), "r"(b1));
  }

  float sums_[kBands][kOver][2][4] = {};
};

struct AsStored {
  __device__ float operator()(float value, int, int, int) const { return value; }
};

template <typename Shared>
__device__ Shared& shared_as() {
  static_assert(sizeof(Shared) <= kSharedBytes);
  extern __shared__ Quad shared_quads[];
  return *reinterpret_cast<Shared*>(shared_quads);
}

// As `launch`, for a kernel whose shared memory is a `Shared`. Its size is known to be allowed,
// which saves the host the several microseconds that asking takes.
template <typename Shared, typename... Parameters, typename... Arguments>
void launch_tiles(const Cuda& cuda, void (*kernel)(Parameters...), int blocks,
                  const Arguments&... arguments) {
  check_cuda(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  const LaunchConfig plain(cuda, kernel, Grid{blocks, kThreads}.dependent());
  cudaLaunchConfig_t config = *plain.get();
  config.dynamicSmemBytes = sizeof(Shared);
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace pointops::norm
