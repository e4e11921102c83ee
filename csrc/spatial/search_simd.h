// Answers a tile of queries: packet by packet, with either algorithm and any collector.

#include "spatial/packet_simd.h"
// The rest build on packets, in this order.
#include "spatial/collectors_simd.h"
// Both drive collectors.
#include "spatial/brute_force_simd.h"
#include "spatial/traversal_simd.h"

// The tile counts places in the queries' k-d order.
template <int kDims, Norm kNorm, typename T, typename Collector>
void search_by_bvh(const QueryTile<T>& tile, int end, Collector& collector) {
  const Direction<T>& direction = tile.direction;
  const CpuBvh<T> queries = (*tile.query_bvhs)[direction.queries.stored_index(tile.pair)];
  const CpuBvh<T> targets = (*tile.target_bvhs)[direction.targets.stored_index(tile.pair)];
  for (int first = tile.begin, lanes = 0; first < end; first += lanes) {
    lanes = std::min(kLanes<T>, end - first);
    const Packet<T, kDims, kNorm> packet{queries.leaf(first / kLeafSize), first % kLeafSize};
    collector.reset();
    for (int lane = 0; lane < lanes; ++lane) collector.prefetch(packet.leaf.index(packet.first + lane));
    Traversal<T, kDims, kNorm, Collector>::run(targets, packet, collector);
    collector.finish();
    const Ints<T> finite = packet.finite();
    for (int lane = 0; lane < lanes; ++lane) {
      collector.store(lane, packet.leaf.index(packet.first + lane), finite[lane] != 0);
    }
  }
}

template <int kDims, Norm kNorm, typename T, typename Collector>
void search_by_brute_force(const QueryTile<T>& tile, int end, Collector& collector) {
  BruteForce<T> brute_force(tile.direction.targets, tile.pair);
  for (int first = tile.begin, lanes = 0; first < end; first += lanes) {
    lanes = std::min(kLanes<T>, end - first);
    const T* queries = tile.direction.queries.point(tile.pair, first);
    const Packet<T, kDims, kNorm> packet{brute_force.transpose(queries, lanes), 0};
    collector.reset();
    brute_force.run(packet, collector);
    collector.finish();
    const Ints<T> finite = packet.finite();
    for (int lane = 0; lane < lanes; ++lane) collector.store(lane, first + lane, finite[lane] != 0);
  }
}

template <int kDims, Norm kNorm, typename T, typename Collector>
void search_tile(const QueryTile<T>& tile, Collector& collector) {
  const int padding = std::clamp(tile.direction.queries.length(tile.pair), tile.begin, tile.end);
  if (tile.target_bvhs != nullptr) {
    search_by_bvh<kDims, kNorm>(tile, padding, collector);
  } else if (tile.begin < padding) {
    search_by_brute_force<kDims, kNorm>(tile, padding, collector);
  }
  collector.reset();
  for (int query = padding; query < tile.end; ++query) collector.store(0, query, true);
}

// Only the commonest search, float in 3D with the squared norm, has its loops over axes unrolled.
template <typename T, typename Collector>
void search_tile(const QueryTile<T>& tile, Norm norm, Collector& collector) {
  if constexpr (Collector::kOrder == Order::kByDistance) {
    if (norm == Norm::kManhattan) {
      return search_tile<kDynamicDims, Norm::kManhattan>(tile, collector);
    }
  }
  if constexpr (std::is_same_v<T, float>) {
    if (tile.direction.queries.dims == 3) return search_tile<3, Norm::kSquared>(tile, collector);
  }
  search_tile<kDynamicDims, Norm::kSquared>(tile, collector);
}

template <typename T>
void find_nearest_in_tile(const QueryTile<T>& tile, Norm norm) {
  NearestCollector<T> collector(tile.direction, tile.pair);
  search_tile(tile, norm, collector);
}

template <Order kOrder, typename T>
void find_top_k_in_tile(const QueryTile<T>& tile, const TopKSearch<T>& search) {
  constexpr int kLongestList = 64 * kLanes<T>;
  if (std::min(search.k, tile.direction.targets.length(tile.pair)) <= kLongestList) {
    ListCollector<T, kOrder> collector(search, tile.pair);
    search_tile(tile, search.norm, collector);
  } else {
    HeapCollector<T, kOrder> collector(search, tile.pair);
    search_tile(tile, search.norm, collector);
  }
}
