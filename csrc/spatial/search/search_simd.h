// Answers a tile of queries: packet by packet, with either algorithm and any collector.

// Each of these builds on those before it.
// clang-format off
#include "spatial/search/packet_simd.h"
#include "spatial/search/collectors_simd.h"
#include "spatial/search/top_k_simd.h"
#include "spatial/search/brute_force_simd.h"
#include "spatial/search/traversal_simd.h"
#include "spatial/search/ordered_scan_simd.h"
// clang-format on

// The tile counts places in the queries' k-d order.
template <int kDims, Norm kNorm, typename T, typename Collector>
void search_by_bvh(const QueryTile<T>& tile, Collector& collector) {
  const Direction<T>& direction = tile.direction;
  const CpuBvh<T> sorted = (*tile.query_bvhs)[direction.queries.stored_index(tile.pair)];
  const CpuBvh<T> targets = (*tile.target_bvhs)[direction.targets.stored_index(tile.pair)];
  for (int first = tile.begin, count = 0; first < tile.end; first += count) {
    count = std::min(kLanes<T>, tile.end - first);
    const Packet<T, kDims, kNorm> packet{sorted.leaf(first / kLeafSize), first % kLeafSize};
    const PacketQueries<T> queries{packet.indices(), packet.finite(), count};
    collector.start(queries);
    Traversal<T, kDims, kNorm, Collector>::run(targets, packet, collector);
    collector.finish(queries);
  }
}

template <int kDims, Norm kNorm, typename T, typename Collector>
void search_by_brute_force(const QueryTile<T>& tile, Collector& collector) {
  BruteForce<T> brute_force(tile.direction.targets, tile.pair);
  const T* points = tile.direction.queries.point(tile.pair, 0);
  for (int first = tile.begin, count = 0; first < tile.end; first += count) {
    count = std::min(kLanes<T>, tile.end - first);
    const Packet<T, kDims, kNorm> packet{brute_force.transpose(points, first, count), 0};
    const PacketQueries<T> queries{packet.indices(), packet.finite(), count};
    collector.start(queries);
    brute_force.run(packet, collector);
    collector.finish(queries);
  }
}

template <int kDims, Norm kNorm, typename T, typename Collector>
void search_tile(const QueryTile<T>& tile, Collector& collector) {
  if (tile.target_bvhs != nullptr) return search_by_bvh<kDims, kNorm>(tile, collector);
  search_by_brute_force<kDims, kNorm>(tile, collector);
}

// Only the commonest search, float in 3D with the squared norm, has its loops over axes unrolled.
template <typename T, typename Collector>
void search_tile(const QueryTile<T>& tile, Norm norm, Collector& collector) {
  if (norm == Norm::kManhattan) return search_tile<kDynamicDims, Norm::kManhattan>(tile, collector);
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
    search_tile<T, TopKCollector<T>>(tile, search.norm, collector);
  } else {
    BufferCollector<T, kOrder> collector(search, tile.pair);
    search_tile<T, TopKCollector<T>>(tile, search.norm, collector);
  }
}
