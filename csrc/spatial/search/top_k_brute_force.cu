// Top-k searches by brute force.
//
// A warp owns a few queries and keeps their lists in registers. Its lanes share out each tile of
// targets, and offer them 32 at a time.

#include "spatial/search/brute_force.cuh"
#include "spatial/search/top_k.cuh"

namespace pointops::brute_force {
namespace {

template <typename Tiles>
constexpr int kQueryBits = bits_for(Tiles::kOverWarps);

// All lanes check one point together.
template <typename T>
__device__ bool warp_is_finite(const T* point, int dims) {
  bool finite = true;
  for (int axis = lane_index(); axis < dims; axis += kWarpSize) finite &= isfinite(point[axis]);
  return ballot(finite) == kAllLanes;
}

template <typename T, Norm kNorm, Order kOrder, int kPerLane, typename Tiles>
__global__ void __launch_bounds__(kThreads, sizeof(T) == sizeof(float) ? 2 : 1)
    top_k_of_tile(const __grid_constant__ TopKSearch<T> search) {
  using List = TopK<T, kOrder, kPerLane>;
  const Direction<T>& direction = search.direction;
  const int dims = direction.queries.dims;
  const CloudTile tile = direction.queries.tile(blockIdx.x, kQueryBits<Tiles>);
  const int pair = tile.cloud;
  const Cursor<T> queries{direction.queries.point(pair, 0), direction.queries.length(pair),
                          tile.first, 0};
  const Cursor<T> targets{direction.targets.point(pair, 0), direction.targets.length(pair), 0,
                          Tiles::kOverLanes};

  List lists[Tiles::kPerWarp];
  int first_entry = 0;
  const auto collect = [&](const auto& distances, int first_target, int /*query*/) {
#pragma unroll
    for (int q = 0; q < Tiles::kPerWarp; ++q) {
      T own[Tiles::kPerLane];
#pragma unroll
      for (int t = 0; t < Tiles::kPerLane; ++t) own[t] = distances[t][q];
#pragma unroll 1  // Copies of the sorting networks would overflow the instruction cache.
      for (int t = 0; t < Tiles::kPerLane; ++t) {
        lists[q].offer(search, first_entry, select_at(own, t), first_target + t * kWarpSize);
      }
    }
  };

  do {
#pragma unroll
    for (List& list : lists) list.begin_pass(search, first_entry);
    if (first_entry < targets.length) for_each_tile<kNorm, Tiles>(targets, queries, dims, collect);
#pragma unroll
    for (int q = 0; q < Tiles::kPerWarp; ++q) {
      const int query = tile.first + uniform_warp_index() * Tiles::kPerWarp + q;
      if (query >= direction.queries.extent(pair)) break;
      const bool is_nan = query < queries.length && targets.length > 0 &&
                          !warp_is_finite(queries.points + int64_t{query} * dims, dims);
      lists[q].store(search, first_entry, pair, query, is_nan);
    }
  } while (List::kHasPasses && (first_entry += List::kCapacity) < search.k);
}

}  // namespace

template <typename T>
void find_top_k(const Cuda& cuda, const TopKSearch<T>& search) {
  const Clouds<T>& queries = search.direction.queries;
  const auto launch_with = [&](auto tiling) {
    with_top_k_constants(search, [&](auto norm, auto order, auto per_lane) {
      using Tiles = decltype(tiling(per_lane));
      launch(cuda,
             top_k_of_tile<T, decltype(norm)::value, decltype(order)::value,
                           decltype(per_lane)::value, Tiles>,
             Grid{queries.tiles(kQueryBits<Tiles>), kThreads}, search);
    });
  };
  // Many queries for each warp make the most of every coordinate that is loaded. That matters only
  // in feature space, and only with enough queries to fill the GPU.
  constexpr int kManyQueries = 4096;
  if constexpr (std::is_same_v<T, float>) {
    if (queries.dims > kMaxBvhDims && queries.slots() >= kManyQueries) {
      // Longer lists leave registers for fewer queries.
      return launch_with([](auto per_lane) {
        return Tiling<4 * decltype(per_lane)::value, 8 / decltype(per_lane)::value, 16>{};
      });
    }
  }
  launch_with([](auto /*per_lane*/) { return Tiling<4, 1, 16>{}; });
}

template void find_top_k(const Cuda&, const TopKSearch<float>&);
template void find_top_k(const Cuda&, const TopKSearch<double>&);

}  // namespace pointops::brute_force
