// ROI pooling: stream compaction of a region's points, then a reduction over their feature rows.
//
// A block owns one region and a tile of 128 channels. In each round, a thread computes the bitmask
// of one chunk, and a block-wide prefix sum compacts the indices of the points inside into shared
// memory. The warps take equal shares of that list, however the points are spread over the chunks,
// and a lane accumulates four channels, 32 apart. At the end the warps' partial results are merged
// in a fixed order, with no atomics, so results are repeatable.
//
// Where a few regions in large scenes cannot fill the GPU, several blocks share out the rounds of
// each, and a second kernel merges their results.

#include "ops/roi/bitmask.cuh"

namespace pointops::roi {
namespace {

constexpr int kRowsInFlight = 8;  // Rows that a warp loads before it uses any.

// The two reductions. Past the end of the list, `add` gets the last row again with `is_valid`
// false: a sum must skip it, and a maximum need not. A `Step` reduces the rows in flight.
template <typename A>
struct Sum {
  struct Step {
    A value = 0;
    __device__ void add(A other, int /*point*/, bool is_valid) { value += is_valid ? other : 0; }
  };

  double value = 0;  // So that the rounding error does not grow with the count.

  __device__ Step begin_step() const { return {}; }
  __device__ void end_step(Step step) { value += step.value; }
  __device__ void merge(Sum other) { value += other.value; }

  template <typename F>
  __device__ void store(const Pool<F>& pool, int region, int channel, int count) const {
    pool.store_sum(region, channel, static_cast<A>(value), count);
    if (channel == 0) pool.argmax_or_counts[region] = count;
  }
};

template <typename A>
struct Max : Argmax<A> {
  using Step = Max;

  __device__ Step begin_step() const { return *this; }
  __device__ void add(A other, int point, bool /*is_valid*/) { this->update({other, point}); }
  __device__ void end_step(Step step) { *this = step; }
  __device__ void merge(Max other) { this->update(other); }

  template <typename F>
  __device__ void store(const Pool<F>& pool, int region, int channel, int /*count*/) const {
    pool.store_max(region, channel, *this);
  }
};

// One block's result for one channel, where several blocks share a region.
template <typename Partial>
struct Share {
  Partial partial;
  int count;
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
    typename Partial::Step steps[kChannelsPerLane];
#pragma unroll
    for (int c = 0; c < kChannelsPerLane; ++c) steps[c] = partials[c].begin_step();
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        steps[c].add(values[r][c], first_point + points[r], first + r < count);
      }
    }
#pragma unroll
    for (int c = 0; c < kChannelsPerLane; ++c) partials[c].end_step(steps[c]);
  }
}

// The launch bounds let the compiler spend enough registers to keep all those loads in flight.
template <typename Bitmasks, typename F, typename Partial>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize, sizeof(F) == sizeof(double) ? 1 : 2)
    pool_region(const __grid_constant__ Bitmasks bitmasks, const __grid_constant__ Pool<F> pool,
                int channel_tiles, Share<Partial>* shares) {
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
  for (int c = threadIdx.x; c < kChannelsPerWarp && first_channel + c < pool.channels;
       c += blockDim.x) {
    Partial total;
    for (int warp = 0; warp < warp_count(); ++warp) total.merge(shared.warp_partials[warp][c]);
    if (gridDim.y == 1) {
      total.store(pool, region, first_channel + c, points_inside);
    } else {
      const int64_t entry = int64_t{region} * pool.channels + first_channel + c;
      shares[entry * gridDim.y + blockIdx.y] = {total, points_inside};
    }
  }
}

// A thread takes one channel of one region. `shares` is (R, C, splits).
template <typename F, typename Partial>
__global__ void merge_shares(const __grid_constant__ Pool<F> pool, const Share<Partial>* shares,
                             int64_t entries, int splits) {
  wait_for_prior_grid();
  const int64_t entry = thread_index();
  if (entry >= entries) return;
  Partial total;
  int count = 0;
#pragma unroll 8
  for (int split = 0; split < splits; ++split) {
    const Share<Partial> share = shares[entry * splits + split];
    total.merge(share.partial);
    count += share.count;
  }
  total.store(pool, entry / pool.channels, entry % pool.channels, count);
}

template <typename Partial, typename Bitmasks, typename F>
void pool_with(const Cuda& cuda, const Bitmasks& bitmasks, const Layout& layout,
               const Pool<F>& pool) {
  constexpr int kBlocksToFill = 256;
  constexpr int kFewRounds = 4;  // Too few to pay for another launch.
  const int channel_tiles = ceil_div(pool.channels, kChannelsPerWarp);
  const int64_t blocks = int64_t{layout.regions} * channel_tiles;
  if (blocks == 0) return;
  const int threads = std::clamp(layout.chunks(), 1, kMaxWarps) * kWarpSize;
  const int rounds = ceil_div(layout.chunks(), threads);
  const int splits = rounds <= kFewRounds ? 1 : std::clamp<int>(kBlocksToFill / blocks, 1, rounds);
  const int64_t entries = int64_t{layout.regions} * pool.channels;
  auto* shares = splits > 1 ? cuda.scratch.take<Share<Partial>>(entries * splits) : nullptr;
  launch(cuda, pool_region<Bitmasks, F, Partial>, Grid{blocks, threads, splits}.dependent(),
         bitmasks, pool, channel_tiles, shares);
  if (splits == 1) return;
  launch(cuda, merge_shares<F, Partial>, thread_per_item(entries).dependent(), pool, shares,
         entries, splits);
}

}  // namespace

template <typename Source, typename F>
void pool(const Cuda& cuda, const Source& source, const Pool<F>& pool) {
  const auto bitmasks = prepare_bitmasks(cuda, source);
  if (pool.reduce == Reduce::kMax)
    return pool_with<Max<Accumulator<F>>>(cuda, bitmasks, source.layout, pool);
  pool_with<Sum<Accumulator<F>>>(cuda, bitmasks, source.layout, pool);
}

#define INSTANTIATE(F) POINTOPS_INSTANTIATE_FOR_SOURCES(pool, const Cuda&, Pool<F>)
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::roi
