// One warp's part of a pass in 2 to 4 dimensions. It sums the gradient as it goes.
//
// A lane holds a target. The warp loads 32 sources at a time, and compacts those that are near
// enough to the targets' AABB to matter into a queue in shared memory, which all lanes then read.
// In a tile of fewer than 32 targets, the lanes that hold the same target split the queue between
// them.
#pragma once

#include "geometry/aabb.cuh"
#include "ops/emd/approx/pass.cuh"

namespace pointops::emd {

template <typename T, int kDims, Cost kCost, int kSide>
class StaticDimsSum {
  static constexpr int kVectorWidth = 4;  // Sources in one vector read of shared memory.

 public:
  static constexpr int kLargestTile = kWarpSize;
  static constexpr int kSmallestTile = kVectorWidth;
  static constexpr int kSourcesPerStep = kWarpSize;
  static constexpr int kGradAxes = kDims;

  struct alignas(16) Storage {
    T coords[kDims][kWarpSize];
    T scaling[kWarpSize];
    T mass[kWarpSize];
  };

  __device__ StaticDimsSum(const Tile<T, kSide>& tile, Storage& queue)
      : tile_(tile), queue_(queue) {
    const int position = tile.target_position();
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis)
      target_[axis] = tile.targets.coordinate(position, axis);
  }

  // The sums over this warp's share of the sources. Positions are prefetched two steps ahead, and
  // their sources one step.
  __device__ Sums<T, kGradAxes> run() {
    const auto& sources = tile_.sources;
    if (sources.count == 0) return sums_;
    const int step = blockDim.x;
    Source next = load(sources.position(threadIdx.x));
    int next_position = sources.position(threadIdx.x + step);
    const auto box = Aabb<T, kDims>::around(target_).warp_union();
    const int own_start = lane_index() / tile_.size * kVectorWidth;
    const int stride = kWarpSize / tile_.size * kVectorWidth;
    T kernel_total = 0;
    T mass_total = 0;
    for (int first = uniform_warp_index() * kWarpSize; first < sources.count; first += step) {
      const int queued = enqueue(next, first + lane_index() < sources.count, box);
      next = load(next_position);
      next_position = sources.position(first + 2 * step + lane_index());
      if (queued == 0) continue;
      for (int i = 0; i < queued; i += stride) add_sources(i + own_start);
      carry(sums_.kernel_sum, kernel_total);
      if (kSide == kX) carry(sums_.mass_or_cost, mass_total);
    }
    sums_.kernel_sum += kernel_total;
    sums_.mass_or_cost += mass_total;
    sums_.add_lanes(tile_.size, kWarpSize);
    return sums_;
  }

 private:
  struct Source {
    MassAndScaling<T> current;
    T coords[kDims];
  };

  __device__ Source load(int position) const {
    Source source{tile_.sources.mass_and_scaling(position), {}};
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis)
      source.coords[axis] = tile_.sources.coordinate(position, axis);
    return source;
  }

  // Returns the number of sources that matter. The others go behind them with no weight, so
  // that the last vector read of the queue is harmless.
  __device__ int enqueue(const Source& source, bool exists, const Aabb<T, kDims>& box) {
    const bool in_range =
        exists && !(tile_.pass.exponent * box.distance_to(source.coords) < tile_.pass.min_power);
    const unsigned lanes = ballot(in_range);
    if (lanes == 0) return 0;

    const int queue_slot = in_range ? rank_among(lanes) : __popc(lanes) + rank_among(~lanes);
    __syncwarp();
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) queue_.coords[axis][queue_slot] = source.coords[axis];
    queue_.scaling[queue_slot] = in_range ? source.current.scaling : 0;
    if (kSide == kX) queue_.mass[queue_slot] = in_range ? source.current.mass : 0;
    __syncwarp();
    return __popc(lanes);
  }

  __device__ void add_sources(int first) {
    __builtin_assume(first % kVectorWidth == 0);
    T difference[kVectorWidth][kDims];
    T squared[kVectorWidth] = {};
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) {
#pragma unroll
      for (int s = 0; s < kVectorWidth; ++s) {
        difference[s][axis] = target_[axis] - queue_.coords[axis][first + s];
        squared[s] = add_axis(squared[s], difference[s][axis]);
      }
    }
#pragma unroll
    for (int s = 0; s < kVectorWidth; ++s) {
      const T grad_weight = sums_.template add<kCost, kSide>(
          tile_.pass, squared[s], queue_.scaling[first + s], queue_.mass[first + s]);
#pragma unroll
      for (int axis = 0; axis < kDims; ++axis) {
        if (kCost != Cost::kNone) sums_.grad[axis] += grad_weight * difference[s][axis];
      }
    }
  }

  const Tile<T, kSide>& tile_;
  Storage& queue_;
  T target_[kDims];
  Sums<T, kGradAxes> sums_ = {};
};

}  // namespace pointops::emd
