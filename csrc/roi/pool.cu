// Pooling. A block owns 128 channels of one region. Its warps deal out the scene's chunks in turn,
// read the rows of the members, a lane for every 32nd channel, and combine in a fixed order.

#include "roi/words.cuh"

namespace pointops::roi {
namespace {

#ifndef PW
#define PW 16
#endif
constexpr int kMaxWarps = PW;
constexpr int kRowsAtOnce = 4;  // Reads in flight.

template <typename A>
struct Sum {
  A value = 0;

  __device__ void add(A other, int /*point*/) { value += other; }
  __device__ void merge(Sum other) { value += other.value; }
};

template <typename A>
struct Max : Largest<A> {
  __device__ void add(A other, int point) { this->keep_larger({other, point}); }
  __device__ void merge(Max other) { this->keep_larger(other); }
};

// `rows` points at this lane's first channel of the scene, of which `channels` remain.
template <typename F, typename Partial>
__device__ void add_members(const F* rows, int stride, int channels, int first_point, unsigned word,
                            Partial (&partials)[kChannelsPerLane]) {
  while (word != 0) {
    int bits[kRowsAtOnce];
    F values[kRowsAtOnce][kChannelsPerLane];
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      bits[r] = take_lane(word);
      const F* row = rows + int64_t{first_point + bits[r]} * stride;
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        values[r][c] = bits[r] >= 0 && c * kWarpSize < channels ? row[c * kWarpSize] : F(0);
      }
    }
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        if (bits[r] >= 0) partials[c].add(values[r][c], first_point + bits[r]);
      }
    }
  }
}

template <typename Words, typename F, bool kMax>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    pool_region(const __grid_constant__ Words words, const __grid_constant__ Pool<F> pool, int slices) {
  using Partial = std::conditional_t<kMax, Max<Accumulator<F>>, Sum<Accumulator<F>>>;
  __shared__ __align__(16) char storage[sizeof(Partial[kMaxWarps][kChannelsPerWarp])];
  auto* of_warp = reinterpret_cast<Partial(*)[kChannelsPerWarp]>(storage);

  const Layout& layout = words.layout();
  const int region = blockIdx.x / slices;
  const int first_channel = blockIdx.x % slices * kChannelsPerWarp;
  const int scene = layout.scene_of(region);
  const int own_channel = first_channel + lane_index();
  const F* rows = pool.features + int64_t{scene} * layout.points * pool.channels + own_channel;

  Partial partials[kChannelsPerLane];
  int members = 0;
  for (int first = warp_index(); first < layout.chunks(); first += blockDim.x) {
    const unsigned word = words.for_region(region, scene, first + lane_index() * warp_count());
    members += __popc(word);
    for (unsigned lanes = lanes_with(word != 0); lanes != 0;) {
      const int lane = take_lane(lanes);
      add_members(rows, pool.channels, pool.channels - own_channel,
                  (first + lane * warp_count()) * kChunk, from_lane(word, lane), partials);
    }
  }

#pragma unroll
  for (int c = 0; c < kChannelsPerLane; ++c) {
    of_warp[warp_index()][c * kWarpSize + lane_index()] = partials[c];
  }
  members = block_sum(members);  // Also a barrier.
  if (!kMax && first_channel == 0 && threadIdx.x == 0) pool.trace[region] = members;
  for (int c = threadIdx.x; c < kChannelsPerWarp && first_channel + c < pool.channels; c += blockDim.x) {
    Partial total;
    for (int warp = 0; warp < warp_count(); ++warp) total.merge(of_warp[warp][c]);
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
  const int slices = std::max(1, ceil_div(pool.channels, kChannelsPerWarp));
  const int warps = std::clamp(members.layout.chunks(), 1, kMaxWarps);
  launch(cuda, pool.reduce == Reduce::kMax ? pool_region<Words, F, true> : pool_region<Words, F, false>,
         {int64_t{members.layout.regions} * slices, warps * kWarpSize}, words, pool, slices);
}

#define INSTANTIATE(F) POINTOPS_INSTANTIATE_FOR_MEMBERS(pool, const Cuda&, Pool<F>)
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::roi
