// The backward pass of ROI pooling, as a gather: every feature gradient is written once, with no
// atomics, and its terms are summed in a fixed order.
//
// A block owns one chunk of 32 points and a tile of 128 channels. In each round, its threads
// compute the chunk's bitmasks for 1,024 regions, and each warp compacts the nonzero ones into a
// list in shared memory. A warp owns eight of the points, and a lane four of their channels. It
// reads all the lists, and accumulates in registers the gradient rows of the regions that contain
// one of its points.

#include "ops/roi/bitmask.cuh"

namespace pointops::roi {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kPointsPerWarp = kChunkSize / kWarps;
constexpr int kRegionsPerThread = 8;  // In one round.

// A region that contains some of the chunk's points.
struct Hit {
  int region;
  unsigned bitmask;
};

// The smallest range of region indices that covers a scene's regions, [R - from_end, end). Its
// start is counted from the end so that both bounds grow by atomicMax, and zeroed memory is an
// empty range.
struct RegionRange {
  int from_end;
  int end;
};

// A thread per region. Only one whose neighbour is in another scene can be a bound.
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

// Null if there are so few regions that checking them all is quicker than another launch.
const RegionRange* region_ranges(const Cuda& cuda, const Layout& layout) {
  if (layout.regions <= 2 * kRegionsPerThread * kThreads) return nullptr;
  RegionRange* ranges = cuda.scratch.take<RegionRange>(layout.scenes);
  check_cuda(cudaMemsetAsync(ranges, 0, layout.scenes * sizeof(RegionRange), cuda.stream));
  launch(cuda, find_region_ranges, thread_per_item(layout.regions), layout, ranges);
  return ranges;
}

// The gradients of a warp's eight points, for this lane's channels.
template <typename F, bool kMax>
class PointGrads {
  using A = Accumulator<F>;

 public:
  __device__ PointGrads(const PoolBackward<F>& args, int first_point, int first_channel)
      : args_(args), first_point_(first_point), channel_(first_channel + lane_index()) {}

  __device__ void add(const Hit* list, int count) {
    for (int first = 0; first < count; first += kWarpSize) {
      const Hit hit = first + lane_index() < count ? list[first + lane_index()] : Hit{};
      const unsigned points =
          hit.bitmask >> first_point_ % kChunkSize & ((1 << kPointsPerWarp) - 1);
      const A weight = points != 0 ? args_.weight_of(hit.region) : 0;
      for (unsigned lanes = ballot(points != 0); lanes != 0;) {
        const int lane = pop_lane(lanes);
        add_row(shuffle(hit.region, lane), shuffle(points, lane), shuffle(weight, lane));
      }
    }
  }

  __device__ void store(int scene, int points) const {
    F* out =
        args_.feature_grads + (int64_t{scene} * points + first_point_) * args_.channels + channel_;
#pragma unroll
    for (int p = 0; p < kPointsPerWarp; ++p, out += args_.channels) {
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        if (first_point_ + p < points && has_channel(c)) out[c * kWarpSize] = sums_[p][c];
      }
    }
  }

 private:
  __device__ bool has_channel(int c) const { return channel_ + c * kWarpSize < args_.channels; }

  // Bit p of `points` says that the region contains the warp's point p.
  __device__ void add_row(int region, unsigned points, A weight) {
    const int64_t row = int64_t{region} * args_.channels + channel_;
    A grads[kChannelsPerLane];
    int argmax[kChannelsPerLane];
#pragma unroll
    for (int c = 0; c < kChannelsPerLane; ++c) {
      grads[c] = has_channel(c) ? static_cast<A>(args_.grad[row + c * kWarpSize]) : 0;
      argmax[c] =
          kMax && has_channel(c) ? args_.argmax_or_counts[row + c * kWarpSize] - first_point_ : -1;
    }
#pragma unroll
    for (int p = 0; p < kPointsPerWarp; ++p) {
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        if (kMax ? argmax[c] == p : points >> p & 1) sums_[p][c] += grads[c] * weight;
      }
    }
  }

  const PoolBackward<F>& args_;
  const int first_point_;
  const int channel_;
  A sums_[kPointsPerWarp][kChannelsPerLane] = {};
};

template <typename Bitmasks, typename F, bool kMax>
__global__ void __launch_bounds__(kThreads)
    pool_backward_chunk(const __grid_constant__ Bitmasks bitmasks,
                        const __grid_constant__ PoolBackward<F> args, const RegionRange* ranges,
                        int channel_tiles) {
  __shared__ Hit lists[kWarps][kRegionsPerThread * kWarpSize];
  __shared__ int counts[kWarps];
  const Layout& layout = bitmasks.layout();
  const int scene = blockIdx.x / channel_tiles / layout.chunks();
  const int chunk = blockIdx.x / channel_tiles % layout.chunks();
  const auto bitmask_of = bitmasks.for_chunk(scene, chunk);
  PointGrads<F, kMax> sums(args, chunk * kChunkSize + warp_index() * kPointsPerWarp,
                           blockIdx.x % channel_tiles * kChannelsPerWarp);

  const RegionRange range =
      ranges == nullptr ? RegionRange{layout.regions, layout.regions} : ranges[scene];
  for (int first = layout.regions - range.from_end; first < range.end;
       first += kRegionsPerThread * kThreads) {
    unsigned in_scene = 0;
#pragma unroll
    for (int step = 0; step < kRegionsPerThread; ++step) {
      const int region = first + step * kThreads + threadIdx.x;
      in_scene |= (region < layout.regions && layout.batch_indices[region] == scene) << step;
    }
    if (!__syncthreads_or(in_scene)) continue;

    int count = 0;
    for (int step = 0; step < kRegionsPerThread; ++step) {
      const int region = first + step * kThreads + threadIdx.x;
      const unsigned bitmask = bitmask_of(region, in_scene >> step & 1);
      const unsigned lanes = ballot(bitmask != 0);
      if (bitmask != 0) lists[warp_index()][count + rank_among(lanes)] = {region, bitmask};
      count += __popc(lanes);
    }
    if (lane_index() == 0) counts[warp_index()] = count;
    __syncthreads();
    for (int warp = 0; warp < kWarps; ++warp) sums.add(lists[warp], counts[warp]);
  }
  sums.store(scene, layout.points);
}

}  // namespace

template <typename Source, typename F>
void pool_backward(const Cuda& cuda, const Source& source, const PoolBackward<F>& args) {
  const auto bitmasks = prepare_bitmasks(cuda, source, Access::kByChunk);
  using Bitmasks = std::decay_t<decltype(bitmasks)>;
  const int channel_tiles = ceil_div(args.channels, kChannelsPerWarp);
  const int64_t chunks = int64_t{source.layout.scenes} * source.layout.chunks();
  launch(cuda,
         args.reduce == Reduce::kMax ? pool_backward_chunk<Bitmasks, F, true>
                                     : pool_backward_chunk<Bitmasks, F, false>,
         {chunks * channel_tiles, kThreads}, bitmasks, args, region_ranges(cuda, source.layout),
         channel_tiles);
}

#define INSTANTIATE(F) POINTOPS_INSTANTIATE_FOR_SOURCES(pool_backward, const Cuda&, PoolBackward<F>)
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::roi
