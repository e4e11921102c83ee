// Top-k searches through the BVH, and the choice between that and brute force.
//
// A warp serves one query at a time, so that a leaf's 32 distances, an insertion and the stores of
// the results each take one step. A block owns a tile of queries. Where those have a tree too, the
// tile is a part of one leaf, and its queries find each other's nodes in the cache.
//
// Many queries with a very small k, as in three-point interpolation, take a lane each instead.

#include "spatial/search/brute_force.cuh"
#include "spatial/search/nearest_packet.cuh"
#include "spatial/search/top_k.cuh"
#include "spatial/search/traversal.cuh"

namespace pointops {
namespace {

constexpr int kWarps = 4;

// The collector that feeds a `TopK`.
template <typename T, int kDims, Norm kNorm, Order kOrder, int kPerLane>
struct TopKCollector {
  static constexpr bool kReorders = false;

  struct Child {
    int priority;
    T gap;  // From the query to the child's box.
    int lowest_index;
  };

  const TopKSearch<T>& search;
  const BvhPoint<T, kDims> query;
  int first_entry;
  TopK<T, kOrder, kPerLane>& top_k;

  __device__ Child rate(const BvhNode<T, kDims>& node, int /*level*/, int /*index*/,
                        unsigned /*lanes*/) const {
    const T gap = node.box.template distance_to<kNorm>(query.at);
    return {kOrder == Order::kByIndex ? node.lowest_index : priority_of(gap), gap,
            node.lowest_index};
  }

  __device__ bool may_matter(const Child& child) const {
    return top_k.admits(search, child.gap, child.lowest_index);
  }

  __device__ unsigned lanes_entering(const BvhNode<T, kDims>&, const Child&) const {
    return kAllLanes;
  }

  __device__ void collect(const BvhPoint<T, kDims>& target, int /*position*/, unsigned /*lanes*/) {
    top_k.offer(search, first_entry, distance<kNorm>(query.at, target.at, kDims), target.index);
  }
};

template <typename T, int kDims, Norm kNorm, Order kOrder, int kPerLane>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    top_k_of_tile(const __grid_constant__ TopKSearch<T> search,
                  const __grid_constant__ Both<BvhBatch<T, kDims>> batches, int tile_bits) {
  wait_for_prior_grid();
  const Clouds<T>& clouds = search.direction.queries;
  const CloudTile tile = clouds.tile(blockIdx.x, tile_bits);
  const auto& [query_trees, target_trees] = batches.sides;
  const bool are_queries_sorted = query_trees.points != nullptr;
  const Bvh<T, kDims> targets(target_trees, search.direction.targets, tile.cloud);

  // Each warp loads the whole tile, a query to a lane.
  const int position = tile.first + lane_index();
  const auto own = are_queries_sorted
                       ? Bvh<T, kDims>(query_trees, clouds, tile.cloud).point_or_invalid(position)
                       : PointReader<T, kDims>(clouds, tile.cloud)[position];
  const unsigned nan_lanes = ballot((!own.is_valid() || search.needs_neighbor) &&
                                    search.direction.is_searched(tile.cloud, position));
  const unsigned valid_lanes = ballot(own.is_valid());

  // A query that equals this warp's previous one has the same answer, which the list still holds.
  // Sorted queries bring their duplicates together, such as a cloud's padding of zeros.
  TopK<T, kOrder, kPerLane> top_k;
  bool is_repeat = lane_index() >= kWarps && search.k <= top_k.kCapacity;
#pragma unroll
  for (const T coordinate : own.at)
    is_repeat &= coordinate == shuffle(coordinate, lane_index() - kWarps);
  const unsigned repeat_lanes = ballot(is_repeat);

  const int count = min(1 << tile_bits, clouds.extent(tile.cloud) - tile.first);
  for (int lane = uniform_warp_index(); lane < count; lane += kWarps) {
    TopKCollector<T, kDims, kNorm, kOrder, kPerLane> collector{search, shuffle(own, lane),
                                                               /*first_entry=*/0, top_k};
    int& first_entry = collector.first_entry;
    do {
      if ((repeat_lanes >> lane & 1) == 0) {
        top_k.begin_pass(search, first_entry);
        if ((valid_lanes >> lane & 1) && !top_k.is_exhausted()) traverse(targets, collector);
      }
      top_k.store(search, first_entry, tile.cloud, collector.query.index, nan_lanes >> lane & 1);
    } while (top_k.kHasPasses && (first_entry += top_k.kCapacity) < search.k);
  }
}

constexpr int kPacketK = 4;

// A warp takes a leaf of the queries' tree, as in nearest.cu.
__global__ void __launch_bounds__(kWarps* kWarpSize, 8)
    top_k_of_leaf(const __grid_constant__ TopKSearch<float> search,
                  const __grid_constant__ Both<BvhBatch<float, 3>> batches) {
  __shared__ BvhPoint<float, 3> staged[kWarps][kWarpSize];
  wait_for_prior_grid();
  const Direction<float>& direction = search.direction;
  const CloudTile tile = direction.queries.tile(blockIdx.x, bits_for(kWarps * kWarpSize));
  const Bvh<float, 3> queries(batches[0], direction.queries, tile.cloud);
  const Bvh<float, 3> targets(batches[1], direction.targets, tile.cloud);

  const int leaf = tile.first / kWarpSize + uniform_warp_index();
  const auto query = queries.point_or_invalid(leaf * kWarpSize + lane_index());
  NearestPacket<float, 3, Norm::kSquared, kPacketK> packet(
      query, queries.node_or_empty(0, leaf).box, staged[warp_index()]);
  packet.limit(search.k, search.max_distance);
  const unsigned lanes = ballot(query.is_valid());
  if (lanes != 0) traverse(targets, packet, lanes);
  if (query.index >= direction.queries.extent(tile.cloud)) return;

  const int64_t slot = direction.queries.slot(tile.cloud, query.index);
  const bool is_nan = (!query.is_valid() || search.needs_neighbor) &&
                      direction.is_searched(tile.cloud, query.index);
  int used = 0;
#pragma unroll
  for (int i = 0; i < kPacketK; ++i) {
    const int entry = i - (kPacketK - search.k);
    if (entry < 0) continue;
    used += packet.best(i).index != kNotFound;
    direction.results.store(slot * search.k + entry, packet.best(i),
                            direction.targets.first_index(tile.cloud), is_nan);
  }
  if (search.counts != nullptr) search.counts[slot] = used;
}

constexpr int kQueriesToFill = 1 << 14;

// A packet's queries share their leaves only if they lie about as densely as the targets. In a
// large tree a few packets take long, and it takes many others to hide that.
bool packets_pay(const TopKSearch<float>& search) {
  const Clouds<float>& queries = search.direction.queries;
  const int targets = search.direction.targets.capacity;
  return search.k <= kPacketK && search.order == Order::kByDistance &&
         search.norm == Norm::kSquared && queries.dims <= 3 && queries.slots() >= kQueriesToFill &&
         queries.capacity >= targets / 2 && (targets <= 1 << 15 || queries.slots() >= 1 << 18);
}

// Up to a few thousand targets, a scan is quicker for each query than the tree.
template <typename T>
bool scan_pays(const TopKSearch<T>& search) {
  const Clouds<T>& targets = search.direction.targets;
  return search.order == Order::kByIndex && targets.dims == 3 && targets.capacity <= 4096;
}

// Sorting the queries pays when it is free, or when there are many and the targets outgrow the
// cache.
template <typename T>
bool sorts_queries(const Direction<T>& direction) {
  constexpr int kManyTargets = 1 << 14;
  constexpr int kManyQueries = 1 << 16;
  return are_same(direction.queries, direction.targets) ||
         (direction.targets.capacity >= kManyTargets && direction.queries.slots() >= kManyQueries);
}

// Large tiles spread a block's setup over more queries, and small ones fill the GPU with few.
template <typename T>
int tile_bits_for(const Clouds<T>& queries) {
  constexpr int kBlocksToFill = 8192;
  int bits = bits_for(kWarps);
  while (bits < kWarpBits && queries.slots() >> (bits + 1) >= kBlocksToFill) ++bits;
  return bits;
}

}  // namespace

template <typename T>
bool cuda_top_k_uses_bvh(const TopKSearch<T>& search) {
  constexpr int kFewTargets = 128;
  constexpr int kManyTargets = 8192;
  // Brute force serves so many queries of a cloud in the time that it takes to build its tree.
  const int few_queries = search.k == 1 ? 64 : 32;
  const Clouds<T>& queries = search.direction.queries;
  const Clouds<T>& targets = search.direction.targets;
  if (!boxes_prune(targets.dims, targets.capacity)) return false;
  if (search.y_bvh != nullptr) return true;
  if (targets.capacity > kManyTargets && queries.capacity <= few_queries) return false;
  return targets.capacity > kFewTargets || queries.slots() >= kQueriesToFill;
}

template <typename T>
void find_top_k(const Cuda& cuda, const TopKSearch<T>& search) {
  const Clouds<T>& queries = search.direction.queries;
  const Clouds<T> x = queries.stored();
  const Clouds<T> y = search.direction.targets.stored();
  if (queries.slots() == 0) return;
  if (scan_pays(search)) return brute_force::scan_in_order(cuda, search);
  if (!cuda_top_k_uses_bvh(search)) return brute_force::find_top_k(cuda, search);

  if constexpr (std::is_same_v<T, float>) {
    if (packets_pay(search)) {
      const Both<const void*> trees = scratch_bvhs(cuda, x, y, search.y_bvh);
      const Grid grid{queries.tiles(bits_for(kWarps * kWarpSize)), kWarps * kWarpSize};
      return launch(cuda, top_k_of_leaf, grid.dependent(), search,
                    Both<BvhBatch<T, 3>>{{{x, trees[0]}, {y, trees[1]}}});
    }
  }

  Both<const void*> buffers{nullptr, search.y_bvh};
  if (sorts_queries(search.direction)) {
    buffers = scratch_bvhs(cuda, x, y, search.y_bvh);
  } else if (search.y_bvh == nullptr) {
    buffers.sides[1] = scratch_bvh(cuda, y);
  }
  const int tile_bits = tile_bits_for(queries);
  const Grid grid{queries.tiles(tile_bits), kWarps * kWarpSize};
  with_bvh_dims<T>(x.dims, [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    const Both<BvhBatch<T, kDims>> batches{{{x, buffers[0]}, {y, buffers[1]}}};
    with_top_k_constants(search, [&](auto norm, auto order, auto per_lane) {
      launch(cuda,
             top_k_of_tile<T, kDims, decltype(norm)::value, decltype(order)::value,
                           decltype(per_lane)::value>,
             grid.dependent(), search, batches, tile_bits);
    });
  });
}

template bool cuda_top_k_uses_bvh(const TopKSearch<float>&);
template bool cuda_top_k_uses_bvh(const TopKSearch<double>&);
template void find_top_k(const Cuda&, const TopKSearch<float>&);
template void find_top_k(const Cuda&, const TopKSearch<double>&);

}  // namespace pointops
