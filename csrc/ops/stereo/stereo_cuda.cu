// The stereo kernels. Where a lane owns a pixel, a warp reads and writes samples in whole lines.

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/stereo/stereo.h"

namespace pointops::stereo {
namespace {

// A warp owns a pixel, and a lane every 32nd cell of each level.
template <typename F>
__global__ void pool_rows(Shape shape, const F* __restrict__ volume, F* __restrict__ coarse) {
  using A = Accumulator<F>;
  const int64_t pixel = thread_index() / kWarpSize;
  if (pixel >= shape.pixels) return;
  const F* row = volume + pixel * shape.width2;
  F* means = coarse + pixel * shape.coarse_start(shape.levels);
  for (int level = 1; level < shape.levels; ++level) {
    for (int cell = lane_index(); cell < shape.width(level); cell += kWarpSize) {
      A sum = 0;
      for (int x = cell << level; x < (cell + 1) << level; x += 2)
        sum += static_cast<A>(row[x]) + static_cast<A>(row[x + 1]);
      means[cell] = static_cast<F>(sum * level_scale<A>(level));
    }
    means += shape.width(level);
  }
}

// A thread owns one pixel's window on level `blockIdx.y`.
template <typename F>
__global__ void sample_windows(Shape shape, Pyramid<F> pyramid, Coords coords, F* samples) {
  if (thread_index() >= shape.pixels) return;
  sample_window(shape, pyramid, coords, static_cast<int>(thread_index()), blockIdx.y, samples);
}

// A thread owns a pixel.
template <typename F>
__global__ void write_coord_grads(Shape shape, Pyramid<F> pyramid, LookupGrad<F> lookup,
                                  Accumulator<F>* coord_grads) {
  if (thread_index() >= shape.pixels) return;
  const auto pixel = static_cast<int>(thread_index());
  coord_grads[pixel] = coord_grad(shape, pyramid, lookup, pixel);
}

constexpr int kBackwardWarps = 4;

// With this many bytes of level 0, any number of levels fits in Turing's 64 KB of shared memory.
constexpr int kTileBytes = 768;

// The volume's columns are split into tiles. A pixel's sums for a tile are the cells of each level
// that cover it, end to end.
struct Tiles {
  int width;
  int count;
  int pitch;  // From one pixel's sums to the next's. Odd, to spread a warp over the banks.

  // A tile need not start on a cell's edge, so it may cut a cell at either end.
  POINTOPS_INLINE int cells(int level) const { return (width >> level) + 2; }
};

// A block owns one tile of 32 pixels. First a lane owns a pixel and a warp a level, and they sum
// the windows of all lookups in shared memory. Then a warp owns a pixel and a lane a column, and
// they spread each level's sums over the columns that it averaged.
template <typename F>
__global__ void __launch_bounds__(kBackwardWarps* kWarpSize)
    write_volume_grad(Shape shape, Tiles tiles, const __grid_constant__ LookupGrads<F> grads,
                      F* __restrict__ volume_grad) {
  using A = Accumulator<F>;
  extern __shared__ __align__(16) char shared[];
  A* sums = reinterpret_cast<A*>(shared);
  const int lane = lane_index();
  const int warp = warp_index();
  const int first_pixel = blockIdx.x / tiles.count * kWarpSize;
  const int pixels = min(kWarpSize, shape.pixels - first_pixel);
  const int begin = blockIdx.x % tiles.count * tiles.width;
  const int end = min(begin + tiles.width, shape.width2);

  for (int i = threadIdx.x; i < kWarpSize * tiles.pitch; i += blockDim.x) sums[i] = 0;
  __syncthreads();

  for (int level = warp; level < shape.levels && lane < pixels; level += kBackwardWarps) {
    A* own = sums + lane * tiles.pitch;
    for (int finer = 0; finer < level; ++finer) own += tiles.cells(finer);
    const int pixel = first_pixel + lane;
    const int64_t first_sample = shape.first_sample(pixel, level);
    const int end_cell = min(((end - 1) >> level) + 1, shape.width(level));
    for (int i = 0; i < grads.count; ++i) {
      add_window_grad(shape, grads.lookups[i], pixel, level, first_sample, begin >> level, end_cell,
                      own);
    }
  }
  __syncthreads();

  for (int p = warp; p < pixels; p += kBackwardWarps) {
    F* row = volume_grad + int64_t{first_pixel + p} * shape.width2;
    for (int x = begin + lane; x < end; x += kWarpSize) {
      const A* cells = sums + p * tiles.pitch;
      A total = 0;
      A weight = 1;
      // Pooling drops an odd last cell. Its entry exists here, and its sum is zero.
      for (int level = 0; level < shape.levels; ++level) {
        total += weight * cells[(x >> level) - (begin >> level)];
        cells += tiles.cells(level);
        weight *= A{0.5};
      }
      row[x] = static_cast<F>(total);
    }
  }
}

}  // namespace

template <typename F>
void pool(const Cuda& cuda, const Shape& shape, const F* volume, F* coarse) {
  launch(cuda, pool_rows<F>, thread_per_item(int64_t{shape.pixels} * kWarpSize), shape, volume,
         coarse);
}

template <typename F>
void look_up(const Cuda& cuda, const Shape& shape, const Pyramid<F>& pyramid, Coords coords,
             F* samples) {
  launch(cuda, sample_windows<F>, thread_per_item(shape.pixels, shape.levels), shape, pyramid,
         coords, samples);
}

template <typename F>
void coords_backward(const Cuda& cuda, const Shape& shape, const Pyramid<F>& pyramid,
                     const LookupGrad<F>& lookup, Accumulator<F>* coord_grads) {
  launch(cuda, write_coord_grads<F>, thread_per_item(shape.pixels), shape, pyramid, lookup,
         coord_grads);
}

template <typename F>
void volume_backward(const Cuda& cuda, const Shape& shape, const LookupGrads<F>& grads,
                     F* volume_grad) {
  if (shape.width2 == 0) return;
  constexpr int kSumBytes = sizeof(Accumulator<F>);
  const int count = ceil_div(shape.width2, kTileBytes / kSumBytes);
  Tiles tiles{ceil_div(shape.width2, count), 0, 0};
  tiles.count = ceil_div(shape.width2, tiles.width);
  for (int level = 0; level < shape.levels; ++level) tiles.pitch += tiles.cells(level);
  tiles.pitch |= 1;
  const Grid grid{ceil_div(int64_t{shape.pixels}, kWarpSize) * tiles.count,
                  kBackwardWarps * kWarpSize, 1,
                  static_cast<size_t>(kWarpSize * tiles.pitch * kSumBytes)};
  launch(cuda, write_volume_grad<F>, grid, shape, tiles, grads, volume_grad);
}

#define INSTANTIATE(F)                                                             \
  template void pool(const Cuda&, const Shape&, const F*, F*);                     \
  template void look_up(const Cuda&, const Shape&, const Pyramid<F>&, Coords, F*); \
  template void coords_backward(const Cuda&, const Shape&, const Pyramid<F>&,      \
                                const LookupGrad<F>&, Accumulator<F>*);            \
  template void volume_backward(const Cuda&, const Shape&, const LookupGrads<F>&, F*);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::stereo
