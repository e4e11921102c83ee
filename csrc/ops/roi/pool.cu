// ROI pooling: stream compaction of a region's points, then a reduction over their feature rows.
//
// A block owns one region and a tile of 128 channels. In each round, a thread computes the bitmask
// of one chunk, and a block-wide prefix sum compacts the indices of the points inside into shared
// memory. The warps take equal shares of that list, however the points are spread over the chunks,
// and a lane accumulates four channels, 32 apart. At the end the warps' partial results are merged
// in a fixed order, with no atomics, so results are repeatable.

#include "ops/roi/bitmask.cuh"

namespace pointops::roi {
namespace {

constexpr int kRowsInFlight = 8;  // Rows that a warp loads before it uses any.

// The two reductions. Past the end of the list, `add` gets the last row again with `is_valid`
// false: a sum must skip it, and a maximum need not.
template <typename A>
struct Sum {
  A value = 0;

  __device__ void add(A other, int /*point*/, bool is_valid) { value += is_valid ? other : 0; }
  __device__ void merge(Sum other) { value += other.value; }
};

template <typename A>
struct Max : Argmax<A> {
  __device__ void add(A other, int point, bool /*is_valid*/) { this->update({other, point}); }
  __device__ void merge(Max other) { this->update(other); }
};

// Accumulates this warp's share of the rows in `indices`, which are relative to `first_point`.
// `rows` points at that point's first channel in the block's tile.
template <typename F, typename Partial>
__device__ void accumulate_rows(const F* rows, int stride, int channels, const uint16_t* indices,
                                int count, int first_point, Partial (&partials)[kChannelsPerLane]) {
  int offsets[kChannelsPerLane];  // Lanes past the last channel repeat it.
#pragma unroll
  for (int c = 0; c < kChannelsPerLane; ++c)
    offsets[c] = min(c * kWarpSize + lane_index(), channels - 1);

  for (int first = warp_index() * kRowsInFlight; first < count;
       first += warp_count() * kRowsInFlight) {
    int points[kRowsInFlight];
    F values[kRowsInFlight][kChannelsPerLane];
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      points[r] = indices[min(first + r, count - 1)];
      const F* row = rows + int64_t{points[r]} * stride;
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) values[r][c] = row[offsets[c]];
    }
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        partials[c].add(values[r][c], first_point + points[r], first + r < count);
      }
    }
  }
}

// The bounds tell the compiler to spend registers on keeping all those rows in flight.
template <typename Bitmasks, typename F, bool kMax>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize, sizeof(F) == sizeof(double) ? 1 : 2)
    pool_region(const __grid_constant__ Bitmasks bitmasks, const __grid_constant__ Pool<F> pool,
                int channel_tiles) {
  using Partial = std::conditional_t<kMax, Max<Accumulator<F>>, Sum<Accumulator<F>>>;
  __shared__ union Shared {
    uint16_t indices[kMaxWarps * kWarpSize * kChunkSize];  // Relative to the round's first point.
    Partial warp_partials[kMaxWarps][kChannelsPerWarp];
    __device__ Shared() {}
  } shared;

  wait_for_prior_grid();
  const Layout& layout = bitmasks.layout();
  const int region = blockIdx.x / channel_tiles;
  const int first_channel = blockIdx.x % channel_tiles * kChannelsPerWarp;
  const int scene = layout.scene_of(region);
  const F* rows = pool.features + int64_t{scene} * layout.points * pool.channels + first_channel;

  Partial partials[kChannelsPerLane];
  int points_inside = 0;
  for_each_point_list(bitmasks, region, scene, shared.indices, [&](int count, int first_point) {
    accumulate_rows(rows + int64_t{first_point} * pool.channels, pool.channels,
                    pool.channels - first_channel, shared.indices, count, first_point, partials);
    points_inside += count;
    return true;
  });

  __syncthreads();
#pragma unroll
  for (int c = 0; c < kChannelsPerLane; ++c) {
    shared.warp_partials[warp_index()][c * kWarpSize + lane_index()] = partials[c];
  }
  __syncthreads();
  if (!kMax && first_channel == 0 && threadIdx.x == 0)
    pool.argmax_or_counts[region] = points_inside;
  for (int c = threadIdx.x; c < kChannelsPerWarp && first_channel + c < pool.channels;
       c += blockDim.x) {
    Partial total;
    for (int warp = 0; warp < warp_count(); ++warp) total.merge(shared.warp_partials[warp][c]);
    if constexpr (kMax) {
      pool.store_max(region, first_channel + c, total);
    } else {
      pool.store_sum(region, first_channel + c, total.value, points_inside);
    }
  }
}

}  // namespace

template <typename Source, typename F>
void pool(const Cuda& cuda, const Source& source, const Pool<F>& pool) {
  const auto bitmasks = prepare_bitmasks(cuda, source);
  using Bitmasks = std::decay_t<decltype(bitmasks)>;
  const int channel_tiles = ceil_div(pool.channels, kChannelsPerWarp);
  const int warps = std::clamp(source.layout.chunks(), 1, kMaxWarps);
  launch(cuda,
         pool.reduce == Reduce::kMax ? pool_region<Bitmasks, F, true>
                                     : pool_region<Bitmasks, F, false>,
         Grid{int64_t{source.layout.regions} * channel_tiles, warps * kWarpSize}.dependent(),
         bitmasks, pool, channel_tiles);
}

#define INSTANTIATE(F) POINTOPS_INSTANTIATE_FOR_SOURCES(pool, const Cuda&, Pool<F>)
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::roi
