// Nearest neighbours by brute force.
//
// A block owns a tile of queries, one or two for each lane, and its warps share out each tile of
// targets. With too few queries to fill the GPU, tiles are smaller, and a cluster of blocks shares
// out the targets.

#include "core/cluster.cuh"
#include "spatial/search/brute_force.cuh"

namespace pointops::brute_force {
namespace {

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

template <typename Tiles>
constexpr int kQueryBits = bits_for(Tiles::kOverLanes);

template <typename T, Norm kNorm, typename Tiles>
__global__ void __launch_bounds__(kThreads)
    nearest_of_tile(const __grid_constant__ NearestSearch<T> search, int cluster) {
  const Direction<T>& direction = search.directions[blockIdx.y];
  const int number = blockIdx.x / cluster;
  if (number >= direction.queries.tiles(kQueryBits<Tiles>)) return;
  const CloudTile tile = direction.queries.tile(number, kQueryBits<Tiles>);
  const int pair = tile.cloud;

  const Cursor<T> queries{direction.queries.point(pair, 0), direction.queries.length(pair),
                          tile.first, 0};
  // Going backwards through the targets, `<=` leaves the lowest index of a tie.
  constexpr int kTargets = Tiles::kOverWarps;
  const int length = direction.targets.length(pair);
  const Cursor<T> targets{direction.targets.point(pair, 0), length,
                          round_up(length, kTargets) - kTargets * (1 + rank_in_cluster()),
                          -kTargets * cluster};

  Candidate<T> best[Tiles::kPerLane];
  for (Candidate<T>& one : best) one = Candidate<T>::none();
  const auto collect = [&](const auto& distances, int /*query*/, int first_target) {
#pragma unroll
    for (int q = 0; q < Tiles::kPerLane; ++q) {
#pragma unroll
      for (int t = Tiles::kPerWarp - 1; t >= 0; --t) {
        if (distances[q][t] <= best[q].distance) best[q] = {distances[q][t], first_target + t};
      }
    }
  };
  for_each_tile<kNorm, Tiles>(queries, targets, direction.queries.dims, collect);

  const Candidate<T> overall = best_in_cluster(best, cluster);
  const int query = tile.first + threadIdx.x;
  if (rank_in_cluster() > 0 || threadIdx.x >= Tiles::kOverLanes) return;
  if (query < direction.queries.extent(pair)) direction.store_nearest(pair, query, overall);
}

template <typename Tiles, typename T>
Grid grid_for(const Cuda& cuda, const NearestSearch<T>& search) {
  constexpr int kBlocksToFill = 512;
  constexpr int kLeastAxesPerBlock = 8;  // Over all its tiles. Fewer do not pay for a cluster.
  const int64_t blocks = search.query_tiles(kQueryBits<Tiles>);
  const int64_t tiles = ceil_div(search.largest_target(), Tiles::kOverWarps);
  int64_t most = smaller<int64_t>(tiles, max_cluster_size(cuda));
  if (tiles * search.dims() <= kLeastAxesPerBlock) most = 1;
  int cluster = 1;
  while (2 * cluster <= most && blocks * search.direction_count * cluster < kBlocksToFill)
    cluster *= 2;
  return {blocks * cluster, kThreads, search.direction_count, 0, cluster};
}

template <Norm kNorm, typename T>
void launch_best_tiling(const Cuda& cuda, const NearestSearch<T>& search) {
  const auto launch_with = [&](auto tiling) {
    const Grid grid = grid_for<decltype(tiling)>(cuda, search);
    launch(cuda, nearest_of_tile<T, kNorm, decltype(tiling)>, grid, search, grid.cluster);
  };
  const auto underfills = [&](auto tiling) {
    constexpr int kFewBlocks = 128;
    const Grid grid = grid_for<decltype(tiling)>(cuda, search);
    return grid.blocks * grid.blocks_y <= kFewBlocks;
  };
  // A small job is quickest when one tile holds all its targets, or all its axes.
  const int dims = search.dims();
  const int targets = search.largest_target();
  if (dims <= 8 && targets <= 64) return launch_with(Tiling<1, 8, 8>{});
  if (dims <= 4 && targets <= 1024 && underfills(Tiling<1, 64, 4>{})) {
    return targets <= 256 ? launch_with(Tiling<1, 32, 4>{}) : launch_with(Tiling<1, 64, 4>{});
  }
  if (dims <= 4) return launch_with(Tiling<2, 16, 4>{});
  if (dims > 8 && underfills(Tiling<2, 16, 16>{})) return launch_with(Tiling<1, 4, 64>{});
  launch_with(Tiling<2, 16, 16>{});
}

}  // namespace

template <typename T>
void find_nearest(const Cuda& cuda, const NearestSearch<T>& search) {
  with_norm(search.norm,
            [&](auto norm) { launch_best_tiling<decltype(norm)::value>(cuda, search); });
}

template void find_nearest(const Cuda&, const NearestSearch<float>&);
template void find_nearest(const Cuda&, const NearestSearch<double>&);

}  // namespace pointops::brute_force
