// The distances between all points of two clouds, in any dimension, a tile at a time.
//
// A block computes a tile as a matrix product would: each thread keeps a small matrix of sums in
// registers, while the coordinates pass through shared memory, some axes at a time, and the next
// ones are already on their way. One cloud is spread over the lanes, the other over the warps.
#pragma once

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "spatial/search/search.h"

namespace pointops::brute_force {

template <typename T>
void find_nearest(const Cuda& cuda, const NearestSearch<T>& search);

template <typename T>
void find_top_k(const Cuda& cuda, const TopKSearch<T>& search);

// A top-k search for Order::kByIndex in 3D, which stops as soon as a query has k neighbours.
template <typename T>
void scan_in_order(const Cuda& cuda, const TopKSearch<T>& search);

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;

template <int kPointsPerLane, int kPointsPerWarp, int kAxesAtOnce>
struct Tiling {
  static constexpr int kPerLane = kPointsPerLane;
  static constexpr int kPerWarp = kPointsPerWarp;
  static constexpr int kOverLanes = kPerLane * kWarpSize;
  static constexpr int kOverWarps = kPerWarp * kWarps;
  static constexpr int kAxes = kAxesAtOnce;
};

// Where a tile lies in one cloud, and how it moves on.
template <typename T>
struct Cursor {
  const T* points;
  int length;
  int first;
  int step;  // 0 for the queries, which stay.

  __device__ bool is_inside() const { return 0 <= first && first < length; }
  __device__ Cursor next() const { return {points, length, first + step, step}; }
};

// Some axes of some points, on their way into shared memory, transposed. Neighbouring lanes take
// neighbouring axes, so that they read whole sectors. The padding spares them bank conflicts.
template <typename T, int kPoints, int kAxes>
class Prefetch {
  static constexpr int kRun = smaller(kAxes, 8);
  static constexpr int kPointsAtOnce = kThreads / kRun;
  static constexpr int kSteps = ceil_div(kPoints, kPointsAtOnce);

 public:
  using Tile = T[kAxes][kPoints + kWarpSize / kRun];

  __device__ void load(const Cursor<T>& cursor, int dims, int first_axis) {
    int point = cursor.first + threadIdx.x / kRun;
    first_axis += threadIdx.x % kRun;
#pragma unroll
    for (int step = 0; step < kSteps; ++step, point += kPointsAtOnce) {
      const T* from = cursor.points + int64_t{point} * dims + first_axis;
      const int axes = point < cursor.length ? dims - first_axis : 0;
#pragma unroll
      for (int axis = 0; axis < kAxes; axis += kRun) {
        values_[step][axis / kRun] = axis < axes ? from[axis] : kNaN<T>;
      }
    }
  }

  __device__ void store(Tile& tile) const {
    if (threadIdx.x / kRun >= kPoints) return;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int axis = 0; axis < kAxes; axis += kRun) {
        tile[axis + threadIdx.x % kRun][step * kPointsAtOnce + threadIdx.x / kRun] =
            finite_or_nan(values_[step][axis / kRun]);
      }
    }
  }

 private:
  T values_[kSteps][kAxes / kRun];
};

// Calls `collect(distances, of_lane, of_warp)` for each tile, until a cursor leaves its cloud.
// distances[i][j] is from point of_lane + 32 i of the one cloud to point of_warp + j of the other.
// It is NaN if either does not exist or is not finite.
template <Norm kNorm, typename Tiles, typename T, typename Collect>
__device__ void for_each_tile(Cursor<T> over_lanes, Cursor<T> over_warps, int dims,
                              Collect collect) {
  constexpr int kAxes = Tiles::kAxes;
  Prefetch<T, Tiles::kOverLanes, kAxes> for_lanes;
  Prefetch<T, Tiles::kOverWarps, kAxes> for_warps;
  __shared__ alignas(16) typename decltype(for_lanes)::Tile lane_tile;
  __shared__ alignas(16) typename decltype(for_warps)::Tile warp_tile;
  const int own = warp_index() * Tiles::kPerWarp;

  const auto prefetch = [&](const Cursor<T>& lanes, const Cursor<T>& warps, int first_axis) {
    if (!lanes.is_inside() || !warps.is_inside()) return;
    for_lanes.load(lanes, dims, first_axis);
    for_warps.load(warps, dims, first_axis);
  };

  prefetch(over_lanes, over_warps, 0);
  while (over_lanes.is_inside() && over_warps.is_inside()) {
    T sums[Tiles::kPerLane][Tiles::kPerWarp] = {};
    for (int first_axis = 0; first_axis < dims; first_axis += kAxes) {
      __syncthreads();
      for_lanes.store(lane_tile);
      for_warps.store(warp_tile);
      __syncthreads();
      const bool ends = first_axis + kAxes >= dims;
      prefetch(ends ? over_lanes.next() : over_lanes, ends ? over_warps.next() : over_warps,
               ends ? 0 : first_axis + kAxes);
      const auto add = [&](int axis) {
#pragma unroll
        for (int i = 0; i < Tiles::kPerLane; ++i) {
          const T coordinate = lane_tile[axis][i * kWarpSize + lane_index()];
#pragma unroll
          for (int j = 0; j < Tiles::kPerWarp; ++j) {
            sums[i][j] = add_axis<kNorm>(sums[i][j], coordinate - warp_tile[axis][own + j]);
          }
        }
      };
      if (first_axis + kAxes <= dims) {
#pragma unroll
        for (int axis = 0; axis < kAxes; ++axis) add(axis);
      } else {
#pragma unroll 1
        for (int axis = 0; axis < dims - first_axis; ++axis) add(axis);
      }
    }
    collect(sums, over_lanes.first + lane_index(), over_warps.first + own);
    over_lanes = over_lanes.next();
    over_warps = over_warps.next();
  }
}

}  // namespace pointops::brute_force
