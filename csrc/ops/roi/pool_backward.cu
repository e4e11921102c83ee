// The backward pass of ROI pooling, as a gather: every feature gradient is written once, with no
// atomics, and its terms are summed in a fixed order.
//
// A block owns one leaf of 32 points and a tile of 128 channels. A warp owns eight of the points,
// and a lane four of their channels. It reads all the leaf's hits, and accumulates in registers the
// gradient rows of the regions that contain one of its points.

#include "ops/roi/hits.cuh"

namespace pointops::roi {
namespace {

constexpr int kPointsPerWarp = kChunkSize / kLeafWarps;

// A thread owns a region. Only a region next to one of another scene can be the first or last of
// its scene, so the others skip the atomics.
__global__ void find_region_ranges(const __grid_constant__ Layout layout, RegionRange* ranges) {
  if (thread_index() >= layout.regions) return;
  const int region = thread_index();
  const int scene = layout.scene_of(region);
  const auto differs = [&](int other) {
    return other < 0 || other == layout.regions || layout.batch_indices[other] != scene;
  };
  if (differs(region - 1)) atomicMax(&ranges[scene].from_end, layout.regions - region);
  if (differs(region + 1)) atomicMax(&ranges[scene].end, region + 1);
}

// The gradients of a warp's eight points, for this lane's channels.
template <typename F, bool kMax>
class PointGrads {
  using A = Accumulator<F>;

 public:
  // `index` is that of this lane's point of the leaf.
  __device__ PointGrads(const PoolBackward<F>& args, int index, int first_channel)
      : args_(args), index_(index), channel_(first_channel + lane_index()) {}

  __device__ void add(const Hit* list, int count) {
    for (int first = 0; first < count; first += kWarpSize) {
      const Hit hit = first + lane_index() < count ? list[first + lane_index()] : Hit{};
      const unsigned points =
          hit.bitmask >> warp_index() * kPointsPerWarp & ((1 << kPointsPerWarp) - 1);
      const A weight = points != 0 ? args_.weight_of(hit.region) : 0;
      for (unsigned lanes = ballot(points != 0); lanes != 0;) {
        const int lane = pop_lane(lanes);
        add_row(shuffle(hit.region, lane), shuffle(points, lane), shuffle(weight, lane));
      }
    }
  }

  __device__ void store(int scene, int points) const {
#pragma unroll
    for (int p = 0; p < kPointsPerWarp; ++p) {
      const int index = index_of(p);
      F* out = args_.feature_grads + (int64_t{scene} * points + index) * args_.channels + channel_;
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        if (index < points && has_channel(c)) out[c * kWarpSize] = sums_[p][c];
      }
    }
  }

 private:
  __device__ int index_of(int p) const {
    return shuffle(index_, warp_index() * kPointsPerWarp + p);
  }
  __device__ bool has_channel(int c) const { return channel_ + c * kWarpSize < args_.channels; }

  // Bit p of `points` says that the region contains the warp's point p.
  __device__ void add_row(int region, unsigned points, A weight) {
    const int64_t row = int64_t{region} * args_.channels + channel_;
    A grads[kChannelsPerLane];
    int argmax[kChannelsPerLane];
#pragma unroll
    for (int c = 0; c < kChannelsPerLane; ++c) {
      grads[c] = has_channel(c) ? static_cast<A>(args_.grad[row + c * kWarpSize]) : 0;
      argmax[c] = kMax && has_channel(c) ? args_.argmax_or_counts[row + c * kWarpSize] : -1;
    }
#pragma unroll
    for (int p = 0; p < kPointsPerWarp; ++p) {
      const int index = kMax ? index_of(p) : 0;
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        if (kMax ? argmax[c] == index : points >> p & 1) sums_[p][c] += grads[c] * weight;
      }
    }
  }

  const PoolBackward<F>& args_;
  const int index_;
  const int channel_;
  A sums_[kPointsPerWarp][kChannelsPerLane] = {};
};

template <typename Bitmasks, typename F, bool kMax>
__global__ void __launch_bounds__(kLeafThreads, sizeof(F) == sizeof(double) ? 4 : 8)
    pool_backward_leaf(const __grid_constant__ Bitmasks bitmasks,
                       const __grid_constant__ PoolBackward<F> args, const RegionRange* ranges,
                       int channel_tiles) {
  wait_for_prior_grid();
  const Layout& layout = bitmasks.layout();
  const int scene = blockIdx.x / channel_tiles / layout.chunks();
  const auto leaf = bitmasks.leaf(scene, blockIdx.x / channel_tiles % layout.chunks());
  PointGrads<F, kMax> sums(args, leaf.index(), blockIdx.x % channel_tiles * kChannelsPerWarp);
  for_each_hit_list(layout, ranges, scene, leaf,
                    [&](const Hit* hits, int count) { sums.add(hits, count); });
  sums.store(scene, layout.points);
}

}  // namespace

const RegionRange* region_ranges(const Cuda& cuda, const Layout& layout) {
  if (layout.regions <= 2 * kRegionsPerThread * kLeafThreads) return nullptr;
  RegionRange* ranges = cuda.scratch.take<RegionRange>(layout.scenes);
  check_cuda(cudaMemsetAsync(ranges, 0, layout.scenes * sizeof(RegionRange), cuda.stream));
  launch(cuda, find_region_ranges, thread_per_item(layout.regions), layout, ranges);
  return ranges;
}

template <typename Source, typename F>
void pool_backward(const Cuda& cuda, const Source& source, const PoolBackward<F>& args) {
  const RegionRange* ranges = region_ranges(cuda, source.layout);
  const auto bitmasks = prepare_bitmasks(cuda, source);
  using Bitmasks = std::decay_t<decltype(bitmasks)>;
  const int channel_tiles = ceil_div(args.channels, kChannelsPerWarp);
  const int64_t chunks = int64_t{source.layout.scenes} * source.layout.chunks();
  launch(cuda,
         args.reduce == Reduce::kMax ? pool_backward_leaf<Bitmasks, F, true>
                                     : pool_backward_leaf<Bitmasks, F, false>,
         Grid{chunks * channel_tiles, kLeafThreads}.dependent(), bitmasks, args, ranges,
         channel_tiles);
}

#define INSTANTIATE(F) POINTOPS_INSTANTIATE_FOR_SOURCES(pool_backward, const Cuda&, PoolBackward<F>)
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::roi
