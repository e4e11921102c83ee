// The dot products of a patch's 16 pixels with 32 cells, by one warp, straight from the caches.
//
// The lanes form eight quads. A quad reads one slab of a cell, 16 bytes a lane, and takes four of
// the cells. Each lane ends up with those cells' products with four of the pixels. This is the
// layout of the tensor cores, in which the order of the channels is free.
#pragma once

#include "ops/correlation/tile.cuh"

namespace pointops::correlation {

constexpr int kQuads = 8;
constexpr int kCellsPerQuad = 4;
constexpr int kPixelsPerLane = 4;

// For device code only.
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
class Products {
  using A = Accumulator<F>;
  static constexpr int kPiecesPerSlab = kSlabBytes / sizeof(uint4);

 public:
  using Result = A[kCellsPerQuad][kPixelsPerLane];

  __device__ Products(const Maps<F>& maps, const Tile<A>& tile)
      : maps_(maps),
        tile_(tile),
        first_(reinterpret_cast<const uint4*>(maps.first + maps.first_offset(tile.pair)) +
               quad_lane()),
        second_(reinterpret_cast<const uint4*>(maps.second + maps.second_offset(tile.pair)) +
                quad_lane()) {}

  __device__ void multiply(const int2 (&cells)[kCellsPerQuad], Result& result) const {
    Reader reader{maps_, {}, {row_of_pixel(quad_index()), row_of_pixel(quad_index() + kQuads)}};
#pragma unroll
    for (int c = 0; c < kCellsPerQuad; ++c)
      reader.cells[c] = second_ + tile_.level.cell(cells[c].x, cells[c].y) * kPiecesPerSlab;
    if constexpr (kTensorCores<F>) {
      on_tensor_cores(reader, result);
    } else {
      by_multiply_add(reader, result);
    }
  }

 private:
  // A lane's pieces of one slab: of its quad's four cells, and of two pixels.
  struct Slab {
    uint4 cells[kCellsPerQuad];
    uint4 pixels[2];
  };

  struct Reader {
    const Maps<F>& maps;
    const uint4* cells[kCellsPerQuad];
    const uint4* pixels[2];

    __device__ Slab read(int number) const {
      Slab slab;
#pragma unroll
      for (int c = 0; c < kCellsPerQuad; ++c)
        slab.cells[c] = __ldg(cells[c] + number * maps.cells * kPiecesPerSlab);
#pragma unroll
      for (int p = 0; p < 2; ++p)
        slab.pixels[p] = __ldg(pixels[p] + number * maps.pixels * kPiecesPerSlab);
      return slab;
    }
  };

  __device__ const uint4* row_of_pixel(int p) const {
    return first_ + int64_t{tile_.pixel(tile_.in_patch(p))} * kPiecesPerSlab;
  }

  __device__ static A channel(const uint4& piece, int k) {
    F channels[sizeof(uint4) / sizeof(F)];
    memcpy(channels, &piece, sizeof(piece));
    return channels[k];
  }

  // Adds 16 channels' products: of two cells a quad, with two pixels a lane.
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

  __device__ void on_tensor_cores(const Reader& reader, Result& result) const {
#pragma unroll 1
    for (int number = 0; number < maps_.slabs; ++number) {
      const Slab slab = reader.read(number);
#pragma unroll
      for (int c = 0; c < kCellsPerQuad; c += 2) {
        const uint4 a = slab.cells[c];
        const uint4 b = slab.cells[c + 1];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint4 pixel = slab.pixels[half];
          mma(result[c] + 2 * half, result[c + 1] + 2 * half, {a.x, a.y}, {b.x, b.y},
              {pixel.x, pixel.y});
          mma(result[c] + 2 * half, result[c + 1] + 2 * half, {a.z, a.w}, {b.z, b.w},
              {pixel.z, pixel.w});
        }
      }
    }
  }

  // Each lane sums its own quarter of the channels for all 16 pixels, which pass through shared
  // memory; then the quad trades. The next slab is on its way while this one is multiplied.
  __device__ void by_multiply_add(const Reader& reader, Result& result) const {
    __shared__ uint4 staged[kWarps][kPatchPixels * kPiecesPerSlab];
    uint4* pixels = staged[warp_index()];
    A sums[kCellsPerQuad][kPatchPixels] = {};
    Slab next = maps_.slabs > 0 ? reader.read(0) : Slab{};
    for (int slab = 0; slab < maps_.slabs; ++slab) {
      const Slab own = next;
      next = reader.read(min(slab + 1, maps_.slabs - 1));
      __syncwarp();
      pixels[lane_index()] = own.pixels[0];
      pixels[lane_index() + kWarpSize] = own.pixels[1];
      __syncwarp();
#pragma unroll
      for (int p = 0; p < kPatchPixels; ++p) {
        const uint4 pixel = pixels[p * kPiecesPerSlab + quad_lane()];
#pragma unroll
        for (int k = 0; k < sizeof(uint4) / sizeof(F); ++k) {
#pragma unroll
          for (int c = 0; c < kCellsPerQuad; ++c)
            sums[c][p] += channel(own.cells[c], k) * channel(pixel, k);
        }
      }
    }
    const auto trade = [](A low, A high, int bit) {
      const bool keeps_high = quad_lane() & bit;
      return (keeps_high ? high : low) + __shfl_xor_sync(kAllLanes, keeps_high ? low : high, bit);
    };
#pragma unroll
    for (int c = 0; c < kCellsPerQuad; ++c) {
#pragma unroll
      for (int p = 0; p < kPixelsPerLane; ++p) {
        const auto of = [&](int lane) { return sums[c][product_pixel(p, lane)]; };
        result[c][p] = trade(trade(of(0), of(2), 2), trade(of(1), of(3), 2), 1);
      }
    }
  }

  const Maps<F>& maps_;
  const Tile<A>& tile_;
  const uint4* const first_;
  const uint4* const second_;
};

}  // namespace pointops::correlation
