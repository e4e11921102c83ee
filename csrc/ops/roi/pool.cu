// Pooling. A block owns 128 channels of one region. Each thread finds the word of one chunk, and
// the block lists the members in shared memory. Its warps then deal out the listed rows evenly, a
// lane for every 32nd channel, and in the end combine in a fixed order.

#include "ops/roi/words.cuh"

namespace pointops::roi {
namespace {

constexpr int kMaxWarps = 16;
constexpr int kRowsAtOnce = 8;  // Reads in flight.

template <typename A>
struct Sum {
  A value = 0;

  __device__ void add(A other, int /*point*/, bool is_new) { value += is_new ? other : 0; }
  __device__ void merge(Sum other) { value += other.value; }
};

template <typename A>
struct Max : Largest<A> {
  __device__ void add(A other, int point, bool /*is_new*/) { this->keep_larger({other, point}); }
  __device__ void merge(Max other) { this->keep_larger(other); }
};

// `rows` points at the block's first channel of the point from which `listed` counts.
template <typename F, typename Partial>
__device__ void add_listed(const F* rows, int stride, int channels, const uint16_t* listed,
                           int count, int first_point, Partial (&partials)[kChannelsPerLane]) {
  int offsets[kChannelsPerLane];  // Lanes past the last channel repeat it.
#pragma unroll
  for (int c = 0; c < kChannelsPerLane; ++c)
    offsets[c] = min(c * kWarpSize + lane_index(), channels - 1);

  for (int first = warp_index() * kRowsAtOnce; first < count; first += warp_count() * kRowsAtOnce) {
    int points[kRowsAtOnce];
    F values[kRowsAtOnce][kChannelsPerLane];
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      points[r] = listed[min(first + r, count - 1)];
      const F* row = rows + int64_t{points[r]} * stride;
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) values[r][c] = row[offsets[c]];
    }
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        partials[c].add(values[r][c], first_point + points[r], first + r < count);
      }
    }
  }
}

template <typename Words, typename F, bool kMax>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    pool_region(const __grid_constant__ Words words, const __grid_constant__ Pool<F> pool,
                int slices) {
  using Partial = std::conditional_t<kMax, Max<Accumulator<F>>, Sum<Accumulator<F>>>;
  __shared__ union Shared {
    uint16_t listed[kMaxWarps * kWarpSize * kChunk];
    Partial of_warp[kMaxWarps][kChannelsPerWarp];
    __device__ Shared() {}
  } shared;

  const Layout& layout = words.layout();
  const int region = blockIdx.x / slices;
  const int first_channel = blockIdx.x % slices * kChannelsPerWarp;
  const int scene = layout.scene_of(region);
  const F* rows = pool.features + int64_t{scene} * layout.points * pool.channels + first_channel;

  Partial partials[kChannelsPerLane];
  int members = 0;
  for (int first = 0; first < layout.chunks(); first += blockDim.x) {
    unsigned word = words.for_region(region, scene, first + threadIdx.x);
    auto [place, count] = block_exclusive_scan(__popc(word));
    if (count == 0) continue;
    while (word != 0) shared.listed[place++] = threadIdx.x * kChunk + pop_lane(word);
    __syncthreads();
    const int first_point = first * kChunk;
    add_listed(rows + int64_t{first_point} * pool.channels, pool.channels,
               pool.channels - first_channel, shared.listed, count, first_point, partials);
    members += count;
  }

  __syncthreads();
#pragma unroll
  for (int c = 0; c < kChannelsPerLane; ++c) {
    shared.of_warp[warp_index()][c * kWarpSize + lane_index()] = partials[c];
  }
  __syncthreads();
  if (!kMax && first_channel == 0 && threadIdx.x == 0) pool.trace[region] = members;
  for (int c = threadIdx.x; c < kChannelsPerWarp && first_channel + c < pool.channels;
       c += blockDim.x) {
    Partial total;
    for (int warp = 0; warp < warp_count(); ++warp) total.merge(shared.of_warp[warp][c]);
    if constexpr (kMax) {
      pool.store_max(region, first_channel + c, total);
    } else {
      pool.store_sum(region, first_channel + c, total.value, members);
    }
  }
}

}  // namespace

template <typename Members, typename F>
void pool(const Cuda& cuda, const Members& members, const Pool<F>& pool) {
  const auto words = words_of(cuda, members, Asked::kForRegion);
  using Words = std::decay_t<decltype(words)>;
  const int slices = ceil_div(pool.channels, kChannelsPerWarp);
  const int warps = std::clamp(members.layout.chunks(), 1, kMaxWarps);
  launch(cuda,
         pool.reduce == Reduce::kMax ? pool_region<Words, F, true> : pool_region<Words, F, false>,
         {int64_t{members.layout.regions} * slices, warps * kWarpSize}, words, pool, slices);
}

#define INSTANTIATE(F) POINTOPS_INSTANTIATE_FOR_MEMBERS(pool, const Cuda&, Pool<F>)
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::roi
