// The lookup on CUDA (see tile.cuh). Each warp fills its patch's windows in shared memory. After a
// barrier, two threads interpolate each pixel's window. Consecutive lanes then have consecutive
// pixels, so their stores coalesce.

#include "ops/correlation/dot_products.cuh"

namespace pointops::correlation {
namespace {

// From a volume. A lane loads one cell of the window, for all of the patch's pixels at once.
template <typename F, typename A>
__device__ void fill(const Tile<A>& tile, const Volume<F>& volume) {
  const F* slices =
      volume.values + tile.pair * tile.lookup.pixels() * volume.cells + tile.level.start;
  const float inverse = __frcp_rn(tile.columns);
  for (int index = lane_index(); index < tile.columns * tile.rows; index += kWarpSize) {
    const int j = small_quotient(index, inverse);
    const int i = index - j * tile.columns;
    F values[kPatchPixels];
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) {
      const int2 corner = tile.corner(tile.from_patch(p));
      const int x = corner.x + i;
      const int y = corner.y + j;
      const F* slice = slices + unsigned(tile.pixel(tile.from_patch(p))) * volume.cells;
      values[p] = tile.level.contains(x, y) ? slice[unsigned(y * tile.level.width + x)] : F(0);
    }
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) tile.window(tile.from_patch(p))[index] = values[p];
  }
}

// From feature maps. A dense matrix product of the patch's pixels with all cells of a rectangle,
// of which only the entries inside a pixel's window are kept.
template <typename F, typename A>
__device__ void fill(const Tile<A>& tile, const Maps<F>& maps) {
  for (int index = lane_index(); index < tile.columns * tile.rows; index += kWarpSize) {
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) tile.window(tile.from_patch(p))[index] = 0;
  }
  const DotProducts<F> products(maps, tile);
  tile.for_each_rect([&](const CellRect& rect) {
    __syncwarp();
    for (int first = 0; first < rect.count; first += kQuads * kCellsPerQuad) {
      int2 cells[kCellsPerQuad];
#pragma unroll
      for (int c = 0; c < kCellsPerQuad; ++c)
        cells[c] = rect.cell(first + c * kQuads + quad_index());
      typename DotProducts<F>::Result result = {};
      products.multiply(cells, result);
#pragma unroll
      for (int c = 0; c < kCellsPerQuad; ++c) {
        if (first + c * kQuads + quad_index() >= rect.count) cells[c].x = kNoCell;
      }
#pragma unroll
      for (int p = 0; p < kPixelsPerLane; ++p) {
        const int tile_pixel = tile.from_patch(product_pixel(p));
        const int2 corner = tile.corner(tile_pixel);
        A* const window = tile.window(tile_pixel);
#pragma unroll
        for (int c = 0; c < kCellsPerQuad; ++c) {
          const auto located = tile.locate(cells[c], corner);
          const A value = result[c][p] * maps.scale;
          if (located.inside) window[located.index] = value;
        }
      }
    }
  });
}

// Calls `body(offset, top left, top right, bottom left, bottom right)` for this thread's samples.
template <typename A, typename Body>
__device__ void for_each_sample(const Tile<A>& tile, Body body) {
  for (int i = threadIdx.x / kTilePixels; i < tile.columns - 1; i += kThreadsPerPixel) {
    const A* cell = tile.window(tile.thread_pixel()) + i;
    int64_t sample = tile.lookup.sample_offset(tile.pair, tile.level_number, tile.first_i + i,
                                               tile.first_j, tile.pixel(tile.thread_pixel()));
    A left = cell[0];
    A right = cell[1];
#pragma unroll
    for (int j = 1; j <= kSubwindowSide; ++j, sample += tile.lookup.pixels()) {
      if (j == tile.rows) break;
      cell += tile.columns;
      body(sample, left, right, cell[0], cell[1]);
      left = cell[0];
      right = cell[1];
    }
  }
}

template <typename F, typename A>
__device__ void write_coord_grads(const Tile<A>& tile, const Output<F>& output) {
  const Lookup& lookup = tile.lookup;
  CoordGrad<A> coord_grad;
  for_each_sample(tile, [&](int64_t sample, A a, A b, A c, A d) {
    coord_grad.add(tile.origin, output.grad[sample], a, b, c, d);
  });
  const int per_side = subwindows_per_side(lookup);
  const int subwindow = (tile.level_number * per_side + tile.first_i / kSubwindowSide) * per_side +
                        tile.first_j / kSubwindowSide;
  coord_grad.store(lookup, output, subwindow * kThreadsPerPixel + threadIdx.x / kTilePixels,
                   tile.pair, tile.level_number, tile.pixel(tile.thread_pixel()));
}

// The tensor core kernel is bound by memory latency, so occupancy matters more than registers. Six
// blocks on a multiprocessor still leave each thread 80 registers. Zero sets no minimum.
template <typename Source, typename F>
constexpr int kMinBlocksPerSm = std::is_same_v<Source, Maps<F>> && kTensorCores<F> ? 6 : 0;

template <typename Source, typename F>
__global__ void __launch_bounds__(kThreads, kMinBlocksPerSm<Source, F>)
    look_up_tile(const __grid_constant__ Lookup lookup, const __grid_constant__ Source source,
                 const __grid_constant__ Output<F> output) {
  using A = Accumulator<F>;
  const Tile<A> tile(lookup);
  fill(tile, source);
  __syncthreads();
  if (!tile.exists(tile.thread_pixel())) return;
  if (output.samples == nullptr) return write_coord_grads(tile, output);
  for_each_sample(tile, [&](int64_t sample, A a, A b, A c, A d) {
    output.samples[sample] = tile.origin.sample(a, b, c, d);
  });
}

}  // namespace

template <typename Source, typename F>
void look_up(const Cuda& cuda, const Lookup& lookup, const Source& source,
             const Output<F>& output) {
  launch(cuda, look_up_tile<Source, F>, Tile<Accumulator<F>>::grid(lookup), lookup, source, output);
}

#define INSTANTIATE(F)                                                                   \
  template void look_up(const Cuda&, const Lookup&, const Volume<F>&, const Output<F>&); \
  template void look_up(const Cuda&, const Lookup&, const Maps<F>&, const Output<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::correlation
