// The lookup. Warps fill their patch's windows; then two threads interpolate each pixel's, so that
// neighbouring lanes write neighbouring pixels.

#include "ops/correlation/products.cuh"

namespace pointops::correlation {
namespace {

// A lane takes one cell of the window, for all of the patch's pixels at once.
template <typename F, typename A>
__device__ void fill(const Tile<A>& tile, const Volume<F>& volume) {
  const F* slices =
      volume.values + tile.pair * tile.lookup.pixels() * volume.cells + tile.level.start;
  const float inverse = __frcp_rn(tile.columns);
  for (int place = lane_index(); place < tile.columns * tile.rows; place += kWarpSize) {
    const int j = small_quotient(place, inverse);
    const int i = place - j * tile.columns;
    F values[kPatchPixels];
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) {
      const int2 corner = tile.corner(tile.in_patch(p));
      const int x = corner.x + i;
      const int y = corner.y + j;
      const F* slice = slices + unsigned(tile.pixel(tile.in_patch(p))) * volume.cells;
      values[p] = tile.level.holds(x, y) ? slice[unsigned(y * tile.level.width + x)] : F(0);
    }
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) tile.window(tile.in_patch(p))[place] = values[p];
  }
}

// Multiplies the whole patch with every cell of an area, and keeps what falls into a window.
template <typename F, typename A>
__device__ void fill(const Tile<A>& tile, const Maps<F>& maps) {
  for (int place = lane_index(); place < tile.columns * tile.rows; place += kWarpSize) {
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) tile.window(tile.in_patch(p))[place] = 0;
  }
  const Products<F> products(maps, tile);
  tile.for_each_area([&](const Area& area) {
    __syncwarp();
    for (int first = 0; first < area.count; first += kQuads * kCellsPerQuad) {
      int2 cells[kCellsPerQuad];
#pragma unroll
      for (int c = 0; c < kCellsPerQuad; ++c)
        cells[c] = area.cell(first + c * kQuads + quad_index());
      typename Products<F>::Result result = {};
      products.multiply(cells, result);
#pragma unroll
      for (int c = 0; c < kCellsPerQuad; ++c) {
        if (first + c * kQuads + quad_index() >= area.count) cells[c].x = kNowhere;
      }
#pragma unroll
      for (int p = 0; p < kPixelsPerLane; ++p) {
        const int member = tile.in_patch(product_pixel(p));
        const int2 corner = tile.corner(member);
        A* const window = tile.window(member);
#pragma unroll
        for (int c = 0; c < kCellsPerQuad; ++c) {
          const auto place = tile.place(cells[c], corner);
          const A value = result[c][p] * maps.scale;
          if (place.inside) window[place.index] = value;
        }
      }
    }
  });
}

// Calls `body(sample, top left, top right, bottom left, bottom right)` for this thread's samples.
template <typename A, typename Body>
__device__ void for_each_sample(const Tile<A>& tile, Body body) {
  for (int i = threadIdx.x / kTilePixels; i < tile.columns - 1; i += kThreadsPerPixel) {
    const A* cell = tile.window(tile.own()) + i;
    int64_t sample = tile.lookup.sample(tile.pair, tile.level_number, tile.first_i + i,
                                        tile.first_j, tile.pixel(tile.own()));
    A left = cell[0];
    A right = cell[1];
#pragma unroll
    for (int j = 1; j <= kPartSide; ++j, sample += tile.lookup.pixels()) {
      if (j == tile.rows) break;
      cell += tile.columns;
      body(sample, left, right, cell[0], cell[1]);
      left = cell[0];
      right = cell[1];
    }
  }
}

template <typename F, typename A>
__device__ void write_coord_grads(const Tile<A>& tile, const Sink<F>& sink) {
  const Lookup& lookup = tile.lookup;
  Slope<A> slope;
  for_each_sample(tile, [&](int64_t sample, A a, A b, A c, A d) {
    slope.add(tile.spot, sink.grad[sample], a, b, c, d);
  });
  const int parts = parts_of(lookup);
  const int part =
      (tile.level_number * parts + tile.first_i / kPartSide) * parts + tile.first_j / kPartSide;
  slope.store(lookup, sink, part * kThreadsPerPixel + threadIdx.x / kTilePixels, tile.pair,
              tile.level_number, tile.pixel(tile.own()));
}

// Tensor cores wait on their reads, so more blocks pay better than more registers: six still leave
// each thread 80. Zero is no demand.
template <typename Source, typename F>
constexpr int kLeastBlocks = std::is_same_v<Source, Maps<F>> && kTensorCores<F> ? 6 : 0;

template <typename Source, typename F>
__global__ void __launch_bounds__(kThreads, kLeastBlocks<Source, F>)
    look_up_tile(const __grid_constant__ Lookup lookup, const __grid_constant__ Source source,
                 const __grid_constant__ Sink<F> sink) {
  using A = Accumulator<F>;
  const Tile<A> tile(lookup);
  fill(tile, source);
  __syncthreads();
  if (!tile.exists(tile.own())) return;
  if (sink.samples == nullptr) return write_coord_grads(tile, sink);
  for_each_sample(tile, [&](int64_t sample, A a, A b, A c, A d) {
    sink.samples[sample] = tile.spot.sample(a, b, c, d);
  });
}

}  // namespace

template <typename Source, typename F>
void look_up(const Cuda& cuda, const Lookup& lookup, const Source& source, const Sink<F>& sink) {
  launch(cuda, look_up_tile<Source, F>, Tile<Accumulator<F>>::grid(lookup), lookup, source, sink);
}

#define INSTANTIATE(F)                                                                 \
  template void look_up(const Cuda&, const Lookup&, const Volume<F>&, const Sink<F>&); \
  template void look_up(const Cuda&, const Lookup&, const Maps<F>&, const Sink<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::correlation
