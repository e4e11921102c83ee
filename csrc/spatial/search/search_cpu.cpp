// Chooses between BVH traversal and brute force, and spreads the queries over threads.

#include <optional>
#include <vector>

#include "spatial/search/search.h"
#include "spatial/search/select_cpu.h"
#include "spatial/search/slices_cpu.h"
#include "spatial/tree/bvh_cpu.h"

namespace pointops {

// One task: the queries from `begin` to `end` of a pair that has targets.
template <typename T>
struct QueryTile {
  const Direction<T>& direction;
  const CpuBvhBatch<T>* query_bvhs;  // Both are null for brute force.
  const CpuBvhBatch<T>* target_bvhs;
  int pair;
  int begin;
  int end;
};

}  // namespace pointops

#define POINTOPS_KERNELS "spatial/search/search_simd.h"
#include "core/for_each_isa.h"

namespace pointops {
namespace {

template <typename T>
using MaybeBvhs = std::optional<Both<CpuBvhBatch<T>>>;

// Rough costs, in the operations that `parallel_for` counts: about a nanosecond each.
constexpr double kBuildCostPerPoint = 30;
constexpr double kTraversalCostPerQuery = 40;
constexpr double kCostPerResult = 8;

template <typename T>
double brute_force_cost(const Direction<T>& direction) {
  constexpr double kCostPerVectorAndAxis = 0.6;
  const int lanes = vector_bytes(current_isa()) / int{sizeof(T)};
  double vectors = 0;
  for (int pair = 0; pair < direction.queries.count; ++pair) {
    vectors +=
        std::ceil(1.0 * direction.queries.extent(pair) / lanes) * direction.targets.extent(pair);
  }
  return kCostPerVectorAndAxis * vectors * (direction.queries.dims + 1);
}

template <typename T>
double traversal_cost(const Direction<T>& direction) {
  return kTraversalCostPerQuery * static_cast<double>(direction.queries.slots());
}

// BVHs for both sides, if the targets' exist already or they cost less than the `saving`.
template <typename T>
MaybeBvhs<T> build_if_worthwhile(Cpu cpu, const Direction<T>& direction, const void* y_bvh,
                                 double saving) {
  const int64_t points = direction.queries.stored().slots() + direction.targets.stored().slots();
  const bool pays = saving > kBuildCostPerPoint * static_cast<double>(points);
  const bool prunes = boxes_prune(direction.targets.dims, direction.targets.capacity);
  if (!prunes || (y_bvh == nullptr && !pays)) return std::nullopt;
  return build_bvhs(cpu.scratch, direction.queries.stored(), direction.targets.stored(), y_bvh);
}

// Up to some hundreds of vectors of targets, a scan is quicker for each query than the tree.
template <typename T>
bool scan_pays(const TopKSearch<T>& search) {
  const Clouds<T>& targets = search.direction.targets;
  const int lanes = vector_bytes(current_isa()) / int{sizeof(T)};
  const int most = lanes >= 8 ? 4096 : 256 * lanes;
  return search.order == Order::kByIndex && targets.dims == 3 && targets.capacity <= most;
}

// For padding, and for queries into an empty cloud.
template <typename T>
void store_nothing(const Direction<T>& direction, int pair, int begin, int end, int k,
                   int64_t* counts) {
  const int64_t first = direction.queries.slot(pair, begin);
  const int64_t last = direction.queries.slot(pair, end);
  for (int64_t entry = first * k; entry < last * k; ++entry)
    direction.results.write(entry, 0, kNoNeighbor);
  if (counts != nullptr) std::fill(counts + first, counts + last, 0);
}

constexpr int kMaxTileBits = 8;

// Fills the k results of every slot, by `body(tile)` where there is something to search. The
// queries are side `side` of the BVHs.
template <typename T, typename Body>
void for_each_tile(const Direction<T>& direction, const MaybeBvhs<T>& bvhs, int side, int k,
                   int64_t* counts, int min_bits, Body body) {
  constexpr double kCostPerTile = 1 << 14;  // Beside this much work, a tile's setup is negligible.
  const Clouds<T>& queries = direction.queries;
  const auto slots = static_cast<double>(queries.slots());
  if (slots == 0) return;
  const double cost =
      (bvhs ? traversal_cost(direction) : brute_force_cost(direction)) + kCostPerResult * k * slots;
  int bits = min_bits;
  while (bits < kMaxTileBits && cost / slots * (1 << bits) < kCostPerTile) ++bits;
  const int64_t tiles = queries.tiles(bits);
  parallel_for(tiles, static_cast<int64_t>(cost / static_cast<double>(tiles)), [&](int64_t task) {
    const auto [pair, begin] = queries.tile(static_cast<int>(task), bits);
    if (begin >= queries.extent(pair)) return;
    const int end = begin + std::min(1 << bits, queries.extent(pair) - begin);
    const int searched = direction.targets.length(pair) > 0 ? queries.length(pair) : 0;
    const int middle = std::clamp(searched, begin, end);
    store_nothing(direction, pair, middle, end, k, counts);
    if (middle == begin) return;
    body(QueryTile<T>{direction, bvhs ? &(*bvhs)[side] : nullptr,
                      bvhs ? &(*bvhs)[1 - side] : nullptr, pair, begin, middle});
  });
}

template <typename T>
void top_k_by_tiles(const TopKSearch<T>& search, const MaybeBvhs<T>& bvhs) {
  for_each_tile(search.direction, bvhs, 0, search.k, search.counts, kLeafBits,
                [&](const QueryTile<T>& tile) {
                  with_constant<Order::kByDistance, Order::kByIndex>(search.order, [&](auto order) {
                    POINTOPS_CURRENT_ISA(find_top_k_in_tile<decltype(order)::value>(tile, search));
                  });
                });
}

}  // namespace

template <typename T>
NearestSearcher<Cpu, T> prepare_nearest(Cpu cpu, const NearestSearch<T>& search) {
  double saving = 0;
  for (int side = 0; side < search.direction_count; ++side) {
    saving += brute_force_cost(search.directions[side]) - traversal_cost(search.directions[side]);
  }
  const MaybeBvhs<T> bvhs = build_if_worthwhile(cpu, search.directions[0], search.y_bvh, saving);
  return [bvhs](Cpu later, const NearestSearch<T>& selected) {
    for (int side = 0; side < selected.direction_count; ++side) {
      if (!bvhs && search_in_slices(later, as_top_k(selected, side))) continue;
      for_each_tile(selected.directions[side], bvhs, side, 1, nullptr, kLeafBits,
                    [&](const QueryTile<T>& tile) {
                      POINTOPS_CURRENT_ISA(find_nearest_in_tile(tile, selected.norm));
                    });
    }
  };
}

template <typename T>
void find_top_k(Cpu cpu, const TopKSearch<T>& search) {
  // Brute force meets the targets in no useful order, so its lists change far more often.
  constexpr double kBruteForcePenalty = 3;
  const Direction<T>& direction = search.direction;
  if (scan_pays(search)) {
    // Each tile transposes the targets anew, so tiles are large.
    return for_each_tile(
        direction, MaybeBvhs<T>{}, 0, search.k, search.counts, kMaxTileBits,
        [&](const QueryTile<T>& tile) { POINTOPS_CURRENT_ISA(scan_tile(tile, search)); });
  }
  const double saving =
      kBruteForcePenalty * brute_force_cost(direction) - traversal_cost(direction);
  const MaybeBvhs<T> bvhs = build_if_worthwhile(cpu, direction, search.y_bvh, saving);
  if (!bvhs && search_in_slices(cpu, search)) return;
  top_k_by_tiles(search, bvhs);
}

template <typename T>
void top_k_by_brute_force(const TopKSearch<T>& search) {
  top_k_by_tiles(search, MaybeBvhs<T>{});
}

template NearestSearcher<Cpu, float> prepare_nearest(Cpu, const NearestSearch<float>&);
template NearestSearcher<Cpu, double> prepare_nearest(Cpu, const NearestSearch<double>&);
template void find_top_k(Cpu, const TopKSearch<float>&);
template void find_top_k(Cpu, const TopKSearch<double>&);
template void top_k_by_brute_force(const TopKSearch<float>&);
template void top_k_by_brute_force(const TopKSearch<double>&);

}  // namespace pointops
