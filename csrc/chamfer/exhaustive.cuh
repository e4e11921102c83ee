// Every query against every target, in any dimension.
//
// A block owns 64 queries, two for each lane, and its warps share out each tile of targets. A
// thread keeps its 2 x 16 distances in registers while the coordinates pass through shared memory a
// few axes at a time.
#pragma once

#include <algorithm>

#include "chamfer/chamfer.h"
#include "common/launch.cuh"
#include "common/warp.cuh"

namespace pointops::chamfer::exhaustive {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kQueriesPerLane = 2;
constexpr int kTargetsPerWarp = 16;
constexpr int kQueries = kQueriesPerLane * kWarpSize;
constexpr int kTargets = kTargetsPerWarp * kWarps;
constexpr int kAxes = 16;

// Some axes of some points, transposed.
template <typename T, int kPoints>
struct Tile {
  alignas(16) T at[kAxes][kPoints];

  // A thread takes one point, so that it reads whole sectors and writes without bank conflicts.
  __device__ void fill(const Clouds<T>& clouds, int cloud, int length, int first, int first_axis,
                       int axes) {
    constexpr int kShares = kThreads / kPoints;
    const int point = threadIdx.x % kPoints;
    const int share = ceil_div(axes, kShares);
    const int begin = threadIdx.x / kPoints * share;
    const T* from = clouds.point(cloud, first + point) + first_axis;
#pragma unroll
    for (int i = 0; i < kAxes / kShares; ++i) {
      if (i >= share || begin + i >= axes) break;
      at[begin + i][point] = first + point < length ? finite_or_nan(from[begin + i]) : kNaN<T>;
    }
  }
};

template <typename T, Norm kNorm>
__global__ void __launch_bounds__(kThreads)
    search_tile(const __grid_constant__ Search<T> search, int tiles) {
  __shared__ Tile<T, kQueries> queries;
  __shared__ Tile<T, kTargets> targets;
  __shared__ T best_distances[kWarps][kQueries];
  __shared__ int best_indices[kWarps][kQueries];

  const Direction<T>& direction = search.directions[blockIdx.y];
  const int pair = blockIdx.x / tiles;
  const int first_query = blockIdx.x % tiles * kQueries;
  const int dims = direction.queries.dims;
  const int query_count = direction.queries.length(pair);
  const int target_count = first_query < query_count ? direction.targets.length(pair) : 0;
  const int last_tile = round_up(target_count, kTargets) - kTargets;
  const int own_targets = warp_index() * kTargetsPerWarp;

  // Going backwards, `<=` leaves the lowest index of a tie.
  Candidate<T> best[kQueriesPerLane];
  for (int first = last_tile; first >= 0; first -= kTargets) {
    T sums[kQueriesPerLane][kTargetsPerWarp] = {};
    for (int first_axis = 0; first_axis < dims; first_axis += kAxes) {
      const int axes = min(kAxes, dims - first_axis);
      __syncthreads();
      if (first == last_tile || dims > kAxes) {
        queries.fill(direction.queries, pair, query_count, first_query, first_axis, axes);
      }
      targets.fill(direction.targets, pair, target_count, first, first_axis, axes);
      __syncthreads();
      for (int axis = 0; axis < axes; ++axis) {
#pragma unroll
        for (int q = 0; q < kQueriesPerLane; ++q) {
          const T query = queries.at[axis][q * kWarpSize + lane_index()];
#pragma unroll
          for (int t = 0; t < kTargetsPerWarp; ++t) {
            sums[q][t] = add_axis<kNorm>(sums[q][t], query - targets.at[axis][own_targets + t]);
          }
        }
      }
    }
#pragma unroll
    for (int q = 0; q < kQueriesPerLane; ++q) {
#pragma unroll
      for (int t = kTargetsPerWarp - 1; t >= 0; --t) {
        if (sums[q][t] <= best[q].distance) best[q] = {sums[q][t], first + own_targets + t};
      }
    }
  }

#pragma unroll
  for (int q = 0; q < kQueriesPerLane; ++q) {
    best_distances[warp_index()][q * kWarpSize + lane_index()] = best[q].distance;
    best_indices[warp_index()][q * kWarpSize + lane_index()] = best[q].index;
  }
  __syncthreads();
  const int query = first_query + threadIdx.x;
  if (threadIdx.x >= kQueries || query >= direction.queries.capacity) return;
  Candidate<T> overall;
  for (int warp = 0; warp < kWarps; ++warp) {
    overall.keep_better({best_distances[warp][threadIdx.x], best_indices[warp][threadIdx.x]});
  }
  direction.store(pair, query, overall);
}

template <typename T, Norm kNorm>
void search(const Cuda& cuda, const Search<T>& search) {
  const int tiles = ceil_div(search.largest_query(), kQueries);
  const int64_t blocks = int64_t{search.directions[0].queries.count} * tiles;
  launch(cuda, search_tile<T, kNorm>, {blocks, kThreads, search.direction_count}, search, tiles);
}

}  // namespace pointops::chamfer::exhaustive
