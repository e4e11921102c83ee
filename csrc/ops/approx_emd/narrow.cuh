// The sweep for 2 to 4 dimensions, which also gathers the gradient.
//
// A lane holds an owner. A warp loads 32 sources at a time and queues those within reach of the
// owners' bounding box in shared memory, from where the lanes read them. With a tile of fewer than
// 32 owners, the lanes that hold the same one share the queue.
#pragma once

#include "geometry/aabb.cuh"
#include "ops/approx_emd/pass.cuh"

namespace pointops::emd {

template <typename T, int kDims, Cost kCost, int kSide>
class NarrowSweep {
  static constexpr int kAtOnce = 4;  // Sources in one read of shared memory.

 public:
  static constexpr int kLargestTile = kWarpSize;
  static constexpr int kSmallestTile = kAtOnce;
  static constexpr int kSourcesPerStep = kWarpSize;
  static constexpr int kAxes = kDims;

  struct alignas(16) Space {
    T at[kDims][kWarpSize];
    T potential[kWarpSize];
    T mass[kWarpSize];
  };

  __device__ NarrowSweep(const Tile<T, kSide>& tile, Space& queue) : tile_(tile), queue_(queue) {
    const int position = tile.own_position();
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) own_[axis] = tile.owners.coordinate(position, axis);
  }

  // The sums over this warp's share of the sources. Loads run ahead of their use.
  __device__ Sums<T, kAxes> run() {
    const auto& sources = tile_.sources;
    if (sources.count == 0) return sums_;
    const int step = blockDim.x;
    Source next = load(sources.position(threadIdx.x));
    int later = sources.position(threadIdx.x + step);
    const auto box = Aabb<T, kDims>::around(own_).warp_union();
    const int own_start = lane_index() / tile_.size * kAtOnce;
    const int stride = kWarpSize / tile_.size * kAtOnce;
    for (int first = uniform_warp_index() * kWarpSize; first < sources.count; first += step) {
      const int queued = enqueue(next, first + lane_index() < sources.count, box);
      next = load(later);
      later = sources.position(first + 2 * step + lane_index());
      for (int i = 0; i < queued; i += stride) add_sources(i + own_start);
    }
    sums_.add_lanes(tile_.size, kWarpSize);
    return sums_;
  }

 private:
  struct Source {
    Holding<T> holding;
    T at[kDims];
  };

  __device__ Source load(int position) const {
    Source source{tile_.sources.holding(position), {}};
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis)
      source.at[axis] = tile_.sources.coordinate(position, axis);
    return source;
  }

  // Sources out of reach go to the back of the queue with no weight, to fill its last read.
  __device__ int enqueue(const Source& source, bool exists, const Aabb<T, kDims>& box) {
    const bool wanted = exists && box.distance_to(source.at) <= tile_.pass.reach;
    const unsigned lanes = ballot(wanted);
    if (lanes == 0) return 0;

    const int place = wanted ? rank_among(lanes) : __popc(lanes) + rank_among(~lanes);
    __syncwarp();
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) queue_.at[axis][place] = source.at[axis];
    queue_.potential[place] = wanted ? source.holding.potential : 0;
    if (kSide == kX) queue_.mass[place] = wanted ? source.holding.mass : 0;
    __syncwarp();
    return __popc(lanes);
  }

  __device__ void add_sources(int first) {
    __builtin_assume(first % kAtOnce == 0);
    T difference[kAtOnce][kDims];
    T squared[kAtOnce] = {};
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) {
#pragma unroll
      for (int s = 0; s < kAtOnce; ++s) {
        difference[s][axis] = own_[axis] - queue_.at[axis][first + s];
        squared[s] = add_axis(squared[s], difference[s][axis]);
      }
    }
#pragma unroll
    for (int s = 0; s < kAtOnce; ++s) {
      const T factor = sums_.template add<kCost, kSide>(
          tile_.pass, squared[s], queue_.potential[first + s], queue_.mass[first + s]);
#pragma unroll
      for (int axis = 0; axis < kDims; ++axis) {
        if (kCost != Cost::kNone) sums_.pull[axis] += factor * difference[s][axis];
      }
    }
  }

  const Tile<T, kSide>& tile_;
  Space& queue_;
  T own_[kDims];
  Sums<T, kAxes> sums_ = {};
};

}  // namespace pointops::emd
