// Every query against every target, in any dimension.
//
// A block owns a tile of queries, one or two for each lane, and its warps share out each tile of
// targets. A thread keeps its distances in registers while the coordinates pass through shared
// memory, some axes at a time. With too few queries to fill the GPU, tiles are smaller, and a
// cluster of blocks shares out the targets.
#pragma once

#include "core/cluster.cuh"
#include "core/launch.cuh"
#include "core/warp.cuh"
#include "spatial/search.h"

namespace pointops::exhaustive {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;

template <int kPerLane, int kPerWarp, int kAxesAtOnce>
struct Tiling {
  static constexpr int kQueriesPerLane = kPerLane;
  static constexpr int kTargetsPerWarp = kPerWarp;
  static constexpr int kQueries = kPerLane * kWarpSize;
  static constexpr int kTargets = kPerWarp * kWarps;
  static constexpr int kAxes = kAxesAtOnce;
};

// Some axes of some points, on their way into shared memory, transposed. Neighbouring lanes take
// neighbouring axes, so that they read whole sectors. The padding spares them bank conflicts.
template <typename T, int kPoints, int kAxes>
class Fetch {
  static constexpr int kRun = smaller(kAxes, 8);
  static constexpr int kPointsAtOnce = kThreads / kRun;
  static constexpr int kSteps = ceil_div(kPoints, kPointsAtOnce);

 public:
  using Tile = T[kAxes][kPoints + kWarpSize / kRun];

  __device__ void start(const T* cloud, int length, int dims, int first, int first_axis) {
    first += threadIdx.x / kRun;
    first_axis += threadIdx.x % kRun;
#pragma unroll
    for (int step = 0; step < kSteps; ++step, first += kPointsAtOnce) {
      const T* from = cloud + int64_t{first} * dims + first_axis;
      const int axes = first < length ? dims - first_axis : 0;
#pragma unroll
      for (int axis = 0; axis < kAxes; axis += kRun) {
        values_[step][axis / kRun] = axis < axes ? from[axis] : kNaN<T>;
      }
    }
  }

  __device__ void finish(Tile& tile) const {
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

// The best of each query over a cluster's warps, in the first threads of its first block.
template <typename T, int kPerLane>
__device__ Candidate<T> best_in_cluster(const Candidate<T> (&own)[kPerLane], int cluster) {
  static_assert(kLargestCluster <= kWarps);
  __shared__ Candidate<T> found[kWarps][kPerLane * kWarpSize];
#pragma unroll
  for (int q = 0; q < kPerLane; ++q) found[warp_index()][q * kWarpSize + lane_index()] = own[q];
  __syncthreads();
  const bool gathers = threadIdx.x < kPerLane * kWarpSize;
  auto best = Candidate<T>::none();
  for (int warp = 0; warp < kWarps && gathers; ++warp) best.keep_better(found[warp][threadIdx.x]);
  if (cluster == 1) return best;

  cluster_sync();
  if (gathers) *map_shared(0, &found[rank_in_cluster()][threadIdx.x]) = best;
  cluster_sync();
  for (int block = 1; block < cluster && gathers; ++block)
    best.keep_better(found[block][threadIdx.x]);
  return best;
}

template <typename T, Norm kNorm, typename Tiles>
__global__ void __launch_bounds__(kThreads)
    search_tile(const __grid_constant__ NearestSearch<T> search, int tiles, int cluster) {
  constexpr int kAxes = Tiles::kAxes;
  Fetch<T, Tiles::kQueries, kAxes> next_queries;
  Fetch<T, Tiles::kTargets, kAxes> next_targets;
  __shared__ alignas(16) typename decltype(next_queries)::Tile queries;
  __shared__ alignas(16) typename decltype(next_targets)::Tile targets;

  const Direction<T>& direction = search.directions[blockIdx.y];
  const int pair = blockIdx.x / cluster / tiles;
  const int first_query = blockIdx.x / cluster % tiles * Tiles::kQueries;
  const int dims = direction.queries.dims;
  const int query_count = direction.queries.length(pair);
  const int target_count = first_query < query_count ? direction.targets.length(pair) : 0;
  const T* query_cloud = direction.queries.point(pair, 0);
  const T* target_cloud = direction.targets.point(pair, 0);
  const int own_targets = warp_index() * Tiles::kTargetsPerWarp;
  const int step = Tiles::kTargets * cluster;

  const auto fetch = [&](int first, int first_axis) {
    next_queries.start(query_cloud, query_count, dims, first_query, first_axis);
    next_targets.start(target_cloud, target_count, dims, first, first_axis);
  };

  // Going backwards, `<=` leaves the lowest index of a tie.
  Candidate<T> best[Tiles::kQueriesPerLane];
  for (Candidate<T>& one : best) one = Candidate<T>::none();
  int first = round_up(target_count, Tiles::kTargets) - Tiles::kTargets * (1 + rank_in_cluster());
  if (first >= 0) fetch(first, 0);
  for (; first >= 0; first -= step) {
    T sums[Tiles::kQueriesPerLane][Tiles::kTargetsPerWarp] = {};
    for (int first_axis = 0; first_axis < dims; first_axis += kAxes) {
      __syncthreads();
      next_queries.finish(queries);
      next_targets.finish(targets);
      __syncthreads();
      const bool ends = first_axis + kAxes >= dims;
      if (!ends || first >= step) fetch(ends ? first - step : first, ends ? 0 : first_axis + kAxes);
#pragma unroll 4
      for (int axis = 0; axis < min(kAxes, dims - first_axis); ++axis) {
#pragma unroll
        for (int q = 0; q < Tiles::kQueriesPerLane; ++q) {
          const T query = queries[axis][q * kWarpSize + lane_index()];
#pragma unroll
          for (int t = 0; t < Tiles::kTargetsPerWarp; ++t) {
            sums[q][t] = add_axis<kNorm>(sums[q][t], query - targets[axis][own_targets + t]);
          }
        }
      }
    }
#pragma unroll
    for (int q = 0; q < Tiles::kQueriesPerLane; ++q) {
#pragma unroll
      for (int t = Tiles::kTargetsPerWarp - 1; t >= 0; --t) {
        if (sums[q][t] <= best[q].distance) best[q] = {sums[q][t], first + own_targets + t};
      }
    }
  }

  const Candidate<T> overall = best_in_cluster(best, cluster);
  const int query = first_query + threadIdx.x;
  if (rank_in_cluster() > 0 || threadIdx.x >= Tiles::kQueries) return;
  if (query < direction.queries.capacity) direction.store_nearest(pair, query, overall);
}

template <typename Tiles, typename T>
Grid grid_for(const NearestSearch<T>& search) {
  constexpr int kBlocksToFill = 512;
  constexpr int kLeastAxesPerBlock = 8;  // Over all its tiles. Fewer do not pay for a cluster.
  const Clouds<T>& queries = search.directions[0].queries;
  const int64_t blocks = int64_t{queries.count} * ceil_div(search.largest_query(), Tiles::kQueries);
  const int64_t tiles = ceil_div(search.largest_target(), Tiles::kTargets);
  int64_t most = smaller<int64_t>(tiles, kLargestCluster);
  if (tiles * queries.dims <= kLeastAxesPerBlock || !runs_hopper_code()) most = 1;
  int cluster = 1;
  while (2 * cluster <= most && blocks * search.direction_count * cluster < kBlocksToFill)
    cluster *= 2;
  return {blocks * cluster, kThreads, search.direction_count, 0, cluster};
}

template <typename T, Norm kNorm>
void search(const Cuda& cuda, const NearestSearch<T>& search) {
  const auto launch_with = [&](auto tiling) {
    using Tiles = decltype(tiling);
    const Grid grid = grid_for<Tiles>(search);
    launch(cuda, search_tile<T, kNorm, Tiles>, grid, search,
           ceil_div(search.largest_query(), Tiles::kQueries), grid.cluster);
  };
  const auto underfills = [&](auto tiling) {
    constexpr int kFewBlocks = 128;
    const Grid grid = grid_for<decltype(tiling)>(search);
    return grid.blocks * grid.blocks_y <= kFewBlocks;
  };
  // A small job is quickest when one tile holds all its targets, or all its axes.
  const int dims = search.directions[0].queries.dims;
  const int targets = search.largest_target();
  if (dims <= 8 && targets <= 64) return launch_with(Tiling<1, 8, 8>{});
  if (dims <= 4 && targets <= 1024 && underfills(Tiling<1, 64, 4>{})) {
    return targets <= 256 ? launch_with(Tiling<1, 32, 4>{}) : launch_with(Tiling<1, 64, 4>{});
  }
  if (dims <= 4) return launch_with(Tiling<2, 16, 4>{});
  if (dims > 8 && underfills(Tiling<2, 16, 16>{})) return launch_with(Tiling<1, 4, 64>{});
  launch_with(Tiling<2, 16, 16>{});
}

}  // namespace pointops::exhaustive
