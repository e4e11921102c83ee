// A warp-level matrix product: the dot products of a patch's 16 pixels with 32 cells. Operands are
// loaded straight from global memory into registers.
//
// The lanes form eight quads, as in the fragment layout of PTX's `mma.m16n8k16`. A quad takes four
// of the cells, and loads one channel block of each, 16 bytes a lane. That permutes the channels
// with respect to the instruction's layout, but in the same way for both operands, so the dot
// products are unchanged. Each lane ends up with the products of its quad's cells with four of the
// pixels. Types and GPUs without tensor cores use multiply-adds, and give the same layout.
#pragma once

#include "ops/correlation/tile.cuh"

namespace pointops::correlation {

constexpr int kQuads = 8;
constexpr int kCellsPerQuad = 4;
constexpr int kPixelsPerLane = 4;

// It depends on the architecture being compiled, so host code must not use it.
#if __CUDA_ARCH__ >= 800
template <typename F>
constexpr bool kTensorCores = sizeof(F) == 2;
#else
template <typename F>
constexpr bool kTensorCores = false;
#endif

__device__ inline int quad_index() { return lane_index() / 4; }
__device__ inline int quad_lane() { return lane_index() % 4; }

// Which pixel of the patch a lane's `p`-th product belongs to.
__device__ inline int product_pixel(int p, int lane = quad_lane()) {
  return p / 2 * 8 + lane * 2 + p % 2;
}

template <typename F>
class DotProducts {
  using A = Accumulator<F>;
  static constexpr int kVectorsPerBlock = kChannelBlockBytes / sizeof(uint4);

 public:
  using Result = A[kCellsPerQuad][kPixelsPerLane];

  __device__ DotProducts(const Maps<F>& maps, const Tile<A>& tile)
      : maps_(maps),
        tile_(tile),
        first_(reinterpret_cast<const uint4*>(maps.first + maps.first_offset(tile.pair)) +
               quad_lane()),
        second_(reinterpret_cast<const uint4*>(maps.second + maps.second_offset(tile.pair)) +
                quad_lane()) {}

  __device__ void multiply(const int2 (&cells)[kCellsPerQuad], Result& result) const {
    FragmentLoader loader{
        maps_, {}, {features_of_pixel(quad_index()), features_of_pixel(quad_index() + kQuads)}};
#pragma unroll
    for (int c = 0; c < kCellsPerQuad; ++c)
      loader.cells[c] = second_ + tile_.level.cell(cells[c].x, cells[c].y) * kVectorsPerBlock;
    if constexpr (kTensorCores<F>) {
      on_tensor_cores(loader, result);
    } else {
      by_multiply_add(loader, result);
    }
  }

 private:
  // A lane's 16 bytes of one channel block, for its quad's four cells and for two pixels.
  struct Fragment {
    uint4 cells[kCellsPerQuad];
    uint4 pixels[2];
  };

  struct FragmentLoader {
    const Maps<F>& maps;
    const uint4* cells[kCellsPerQuad];
    const uint4* pixels[2];

    __device__ Fragment load(int block) const {
      Fragment fragment;
#pragma unroll
      for (int c = 0; c < kCellsPerQuad; ++c)
        fragment.cells[c] = __ldg(cells[c] + block * maps.cells * kVectorsPerBlock);
#pragma unroll
      for (int p = 0; p < 2; ++p)
        fragment.pixels[p] = __ldg(pixels[p] + block * maps.pixels * kVectorsPerBlock);
      return fragment;
    }
  };

  __device__ const uint4* features_of_pixel(int p) const {
    return first_ + int64_t{tile_.pixel(tile_.from_patch(p))} * kVectorsPerBlock;
  }

  __device__ static A channel(const uint4& vector, int k) {
    F channels[sizeof(uint4) / sizeof(F)];
    memcpy(channels, &vector, sizeof(vector));
    return channels[k];
  }

  // Accumulates a product of 16 cells by 8 pixels over 16 channels. A lane gets the entries of its
  // quad's two cells, `upper` and `lower`, with two pixels.
  __device__ static void mma(float* upper, float* lower, uint2 upper_cell, uint2 lower_cell,
                             uint2 pixel) {
#define POINTOPS_MMA(type)                                                                        \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                      \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                      \
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])                            \
      : "r"(upper_cell.x), "r"(lower_cell.x), "r"(upper_cell.y), "r"(lower_cell.y), "r"(pixel.x), \
        "r"(pixel.y))
    if constexpr (std::is_same_v<F, c10::Half>) {
      POINTOPS_MMA("f16");
    } else {
      POINTOPS_MMA("bf16");
    }
#undef POINTOPS_MMA
  }

  __device__ void on_tensor_cores(const FragmentLoader& loader, Result& result) const {
#pragma unroll 1
    for (int block = 0; block < maps_.channel_blocks; ++block) {
      const Fragment fragment = loader.load(block);
#pragma unroll
      for (int c = 0; c < kCellsPerQuad; c += 2) {
        const uint4 a = fragment.cells[c];
        const uint4 b = fragment.cells[c + 1];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint4 pixel = fragment.pixels[half];
          mma(result[c] + 2 * half, result[c + 1] + 2 * half, {a.x, a.y}, {b.x, b.y},
              {pixel.x, pixel.y});
          mma(result[c] + 2 * half, result[c + 1] + 2 * half, {a.z, a.w}, {b.z, b.w},
              {pixel.z, pixel.w});
        }
      }
    }
  }

  // Each lane sums its quarter of the channels for all 16 pixels, which are staged in shared
  // memory. The next channel block is prefetched meanwhile. At the end, a butterfly reduce-scatter
  // within the quad leaves each lane the totals of its four pixels.
  __device__ void by_multiply_add(const FragmentLoader& loader, Result& result) const {
    __shared__ uint4 staged[kWarps][kPatchPixels * kVectorsPerBlock];
    uint4* pixels = staged[warp_index()];
    A sums[kCellsPerQuad][kPatchPixels] = {};
    Fragment next = maps_.channel_blocks > 0 ? loader.load(0) : Fragment{};
    for (int block = 0; block < maps_.channel_blocks; ++block) {
      const Fragment current = next;
      next = loader.load(min(block + 1, maps_.channel_blocks - 1));
      __syncwarp();
      pixels[lane_index()] = current.pixels[0];
      pixels[lane_index() + kWarpSize] = current.pixels[1];
      __syncwarp();
#pragma unroll
      for (int p = 0; p < kPatchPixels; ++p) {
        const uint4 pixel = pixels[p * kVectorsPerBlock + quad_lane()];
#pragma unroll
        for (int k = 0; k < sizeof(uint4) / sizeof(F); ++k) {
#pragma unroll
          for (int c = 0; c < kCellsPerQuad; ++c)
            sums[c][p] += channel(current.cells[c], k) * channel(pixel, k);
        }
      }
    }
    const auto reduce_scatter = [](A low, A high, int bit) {
      const bool keeps_high = quad_lane() & bit;
      return (keeps_high ? high : low) + __shfl_xor_sync(kAllLanes, keeps_high ? low : high, bit);
    };
#pragma unroll
    for (int c = 0; c < kCellsPerQuad; ++c) {
#pragma unroll
      for (int p = 0; p < kPixelsPerLane; ++p) {
        const auto of = [&](int lane) { return sums[c][product_pixel(p, lane)]; };
        result[c][p] =
            reduce_scatter(reduce_scatter(of(0), of(2), 2), reduce_scatter(of(1), of(3), 2), 1);
      }
    }
  }

  const Maps<F>& maps_;
  const Tile<A>& tile_;
  const uint4* const first_;
  const uint4* const second_;
};

}  // namespace pointops::correlation
