// Nearest neighbours through the BVH, and the choice between that and brute force.
//
// Both clouds get a tree. A warp takes one leaf of the queries' tree as its packet, and traverses
// the targets' tree. One launch serves both directions.

#include "spatial/search/brute_force.cuh"
#include "spatial/search/nearest_packet.cuh"

namespace pointops {
namespace {

constexpr int kTileBits = 7;
constexpr int kThreads = 1 << kTileBits;

// Left to itself, the compiler takes fewer registers, and the slowest warps take longer.
template <typename T, int kDims, Norm kNorm>
__global__ void __launch_bounds__(kThreads, sizeof(T) == sizeof(float) ? 8 : 4)
    nearest_of_leaf(const __grid_constant__ NearestSearch<T> search,
                    const __grid_constant__ Both<BvhBatch<T, kDims>> batches) {
  __shared__ BvhPoint<T, kDims> staged[kThreads];
  wait_for_prior_grid();
  const Direction<T>& direction = search.directions[blockIdx.y];
  if (blockIdx.x >= direction.queries.tiles(kTileBits)) return;
  const CloudTile tile = direction.queries.tile(blockIdx.x, kTileBits);
  const Bvh<T, kDims> queries(batches[blockIdx.y], direction.queries, tile.cloud);
  const Bvh<T, kDims> targets(batches[1 - blockIdx.y], direction.targets, tile.cloud);

  const int leaf = tile.first / kWarpSize + uniform_warp_index();
  const auto query = queries.point_or_invalid(leaf * kWarpSize + lane_index());
  NearestPacket<T, kDims, kNorm> packet(query, queries.node_or_empty(0, leaf).box,
                                        staged + warp_index() * kWarpSize);
  const unsigned lanes = ballot(query.is_valid());
  if (lanes != 0) traverse(targets, packet, lanes);
  if (query.index < direction.queries.extent(tile.cloud)) {
    direction.store_nearest(tile.cloud, query.index, packet.best());
  }
}

template <typename T>
bool bvh_pays(const NearestSearch<T>& search) {
  const Direction<T>& forth = search.directions[0];
  if (search.dims() > kMaxBvhDims || forth.queries.slots() == 0) return false;
  constexpr int kFewTargets = 256;
  constexpr int kManyTargets = 4096;
  constexpr int64_t kManyDistances = int64_t{1} << 26;
  const int64_t distances = forth.queries.slots() * forth.targets.capacity * search.direction_count;
  return search.largest_target() > (distances >= kManyDistances ? kFewTargets : kManyTargets);
}

}  // namespace

template <typename T>
NearestSearcher<Cuda, T> prepare_nearest(const Cuda& cuda, const NearestSearch<T>& search) {
  if (!bvh_pays(search)) return brute_force::find_nearest<T>;
  const Clouds<T> x = search.directions[0].queries.stored();
  const Clouds<T> y = search.directions[0].targets.stored();
  const Both<const void*> buffers = scratch_bvhs(cuda, x, y, search.y_bvh);
  return [=](const Cuda& later, const NearestSearch<T>& selected) {
    const Grid grid{selected.query_tiles(kTileBits), kThreads, selected.direction_count};
    with_bvh_dims<T>(x.dims, [&](auto dims) {
      constexpr int kDims = decltype(dims)::value;
      const Both<BvhBatch<T, kDims>> batches{{{x, buffers[0]}, {y, buffers[1]}}};
      with_norm(selected.norm, [&](auto norm) {
        launch(later, nearest_of_leaf<T, kDims, decltype(norm)::value>, grid.dependent(), selected,
               batches);
      });
    });
  };
}

template NearestSearcher<Cuda, float> prepare_nearest(const Cuda&, const NearestSearch<float>&);
template NearestSearcher<Cuda, double> prepare_nearest(const Cuda&, const NearestSearch<double>&);

}  // namespace pointops
