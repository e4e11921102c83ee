// Nearest neighbours by packets through the BVH, and the choice between that, brute force and a
// top-k search with k = 1.
//
// Both clouds get a tree. A warp takes one leaf of the queries' tree as its packet, and traverses
// the targets' tree. One launch serves both directions.

#include "spatial/search/brute_force.cuh"
#include "spatial/search/nearest_packet.cuh"

namespace pointops {
namespace {

constexpr int kTileBits = 7;
constexpr int kThreads = 1 << kTileBits;
constexpr int kManyTargets = 4096;

// Without the second launch bound, the compiler uses fewer registers and long traversals are
// slower.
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
void find_by_packets(const Cuda& cuda, const NearestSearch<T>& search, Both<const void*> buffers) {
  const Clouds<T> x = search.directions[0].queries.stored();
  const Clouds<T> y = search.directions[0].targets.stored();
  const Grid grid{search.query_tiles(kTileBits), kThreads, search.direction_count};
  with_low_bvh_dims<T>(x.dims, [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    const Both<BvhBatch<T, kDims>> batches{{{x, buffers[0]}, {y, buffers[1]}}};
    with_norm(search.norm, [&](auto norm) {
      launch(cuda, nearest_of_leaf<T, kDims, decltype(norm)::value>, grid.dependent(), search,
             batches);
    });
  });
}

template <typename T>
bool packets_pay(const NearestSearch<T>& search) {
  const Direction<T>& forth = search.directions[0];
  if (search.dims() > kMaxLowDims || forth.queries.slots() == 0) return false;
  constexpr int kFewTargets = 256;
  constexpr int64_t kManyDistances = int64_t{1} << 26;
  const int64_t distances = forth.queries.slots() * forth.targets.capacity * search.direction_count;
  return search.largest_target() > (distances >= kManyDistances ? kFewTargets : kManyTargets);
}

// A packet of queries that are much sparser than their targets shares no leaves, and a few queries
// leave brute force too few blocks. The top-k search gives each query a warp, or slices the
// targets.
template <typename T>
bool top_k_pays(const TopKSearch<T>& search, int directions) {
  // Packets serve both directions in one launch, so with two it takes more to leave them.
  const int sparse_ratio = 8 * directions;
  constexpr int kFewQueries = 2048;
  const Clouds<T>& queries = search.direction.queries;
  const int targets = search.direction.targets.capacity;
  if (targets <= kManyTargets || queries.slots() == 0) return false;
  if (queries.dims <= kMaxLowDims) return queries.capacity <= targets / sparse_ratio;
  return queries.slots() < kFewQueries || cuda_top_k_uses_bvh(search);
}

template <typename T>
NearestSearch<T> one_way(const NearestSearch<T>& search, int side) {
  return {{search.directions[side], search.directions[1 - side]}, 1, search.norm};
}

enum class Method : uint8_t { kBruteForce, kPackets, kTopK };

// The two directions share a method, and so a launch, unless one is better served by top-k.
template <typename T>
Both<Method> methods_for(const NearestSearch<T>& search) {
  const auto is_top_k = [&](int side) {
    return side < search.direction_count &&
           top_k_pays(as_top_k(search, side), search.direction_count);
  };
  Both<Method> methods{};
  for (int side = 0; side < search.direction_count; ++side) {
    if (is_top_k(side)) {
      methods.sides[side] = Method::kTopK;
    } else if (packets_pay(is_top_k(1 - side) ? one_way(search, side) : search)) {
      methods.sides[side] = Method::kPackets;
    }
  }
  return methods;
}

// The trees of x and of y, where the methods need them.
template <typename T>
Both<const void*> trees_for(const Cuda& cuda, const NearestSearch<T>& search,
                            Both<Method> methods) {
  const auto traverses = [&](int side) {
    return methods[side] == Method::kTopK && cuda_top_k_uses_bvh(as_top_k(search, side));
  };
  const bool has_packets = methods[0] == Method::kPackets || methods[1] == Method::kPackets;
  const Clouds<T> x = search.directions[0].queries.stored();
  const Clouds<T> y = search.directions[0].targets.stored();
  if (has_packets || traverses(1)) {
    if (has_packets || traverses(0)) return scratch_bvhs(cuda, x, y, search.y_bvh);
    return {scratch_bvh(cuda, x), nullptr};
  }
  return {nullptr, traverses(0) && search.y_bvh == nullptr ? scratch_bvh(cuda, y) : search.y_bvh};
}

}  // namespace

template <typename T>
NearestSearcher<Cuda, T> prepare_nearest(const Cuda& cuda, const NearestSearch<T>& search) {
  const Both<Method> methods = methods_for(search);
  const Both<const void*> trees = trees_for(cuda, search, methods);
  return [=](const Cuda& later, const NearestSearch<T>& selected) {
    const bool is_joint = methods[0] != Method::kTopK && methods[1] != Method::kTopK;
    for (int side = 0; side < (is_joint ? 1 : selected.direction_count); ++side) {
      const NearestSearch<T> part = is_joint ? selected : one_way(selected, side);
      if (methods[side] == Method::kBruteForce) {
        brute_force::find_nearest(later, part);
      } else if (methods[side] == Method::kPackets) {
        find_by_packets(later, part, {trees[side], trees[1 - side]});
      } else {
        TopKSearch<T> top_k = as_top_k(selected, side);
        top_k.y_bvh = trees[1 - side];
        find_top_k(later, top_k);
      }
    }
  };
}

template NearestSearcher<Cuda, float> prepare_nearest(const Cuda&, const NearestSearch<float>&);
template NearestSearcher<Cuda, double> prepare_nearest(const Cuda&, const NearestSearch<double>&);

}  // namespace pointops
