// Exact neighbour search between two batches of clouds: what can be asked, and how it is answered.
//
// Each device has two algorithms, BVH traversal and brute force, and picks one by the sizes. They
// feed the same collectors and give the same bits.
#pragma once

#include <algorithm>
#include <functional>

#include "core/backend.h"
#include "spatial/clouds.h"
#include "spatial/tree/bvh.h"

namespace pointops {

// A candidate neighbour. The nearer one wins, then the lower index; NaN never does.
template <typename T>
struct Candidate {
  T distance;
  int index;  // Within its cloud.

  POINTOPS_INLINE static Candidate none() { return {kInfinity<T>, kNotFound}; }

  POINTOPS_INLINE bool beats(const Candidate& other) const {
    return (distance < other.distance) | ((distance == other.distance) & (index < other.index));
  }

  POINTOPS_INLINE void keep_better(const Candidate& other) {
    if (other.beats(*this)) *this = other;
  }
};

// The backward pass reads its own copy of the indices, since users may edit those that they get. A
// saved index is a neighbour's index as the user sees it, or kNoNeighbor, or `non_finite(i)` where
// the distance is not finite. That distance gives a NaN gradient to the query and to target i,
// which is the neighbour or, if there is none, the first target of the query's pair.
constexpr int kNoNeighbor = -1;
POINTOPS_INLINE constexpr int non_finite(int index) { return -2 - index; }  // Its own inverse.

// The results of a search: k entries for each slot of the queries.
template <typename T>
struct Neighbors {
  T* distances;
  int64_t* indices;  // Null when not wanted, as are the saved ones.
  int* saved_indices;

  POINTOPS_INLINE void write(int64_t entry, T distance, int saved_index) const {
    distances[entry] = distance;
    if (saved_indices != nullptr) {
      saved_indices[entry] = distance == kInfinity<T> ? non_finite(saved_index) : saved_index;
    }
    if (indices != nullptr) indices[entry] = larger(saved_index, -1);
  }

  // `first_index` is that of the targets' cloud. Without a neighbour, the distance is NaN if
  // `is_nan`, and 0 otherwise.
  POINTOPS_INLINE void store(int64_t entry, Candidate<T> found, int first_index,
                             bool is_nan) const {
    const bool exists = found.index != kNotFound;
    const int absent = is_nan ? non_finite(first_index) : kNoNeighbor;
    write(entry, exists ? found.distance : (is_nan ? kNaN<T> : 0),
          exists ? first_index + found.index : absent);
  }
};

// A search from one side of every pair to the other. The sides are both padded or both packed.
template <typename T>
struct Direction {
  Clouds<T> queries;
  Clouds<T> targets;
  Neighbors<T> results;

  // Padding, and queries into an empty cloud, get distance 0 whatever they hold.
  POINTOPS_INLINE bool is_searched(int pair, int query) const {
    return query < queries.length(pair) && targets.length(pair) > 0;
  }

  // A searched query without a nearest neighbour gets NaN: it is not finite, or no target is.
  POINTOPS_INLINE void store_nearest(int pair, int query, Candidate<T> best) const {
    const bool searched = is_searched(pair, query);
    results.store(queries.slot(pair, query), searched ? best : Candidate<T>::none(),
                  targets.first_index(pair), searched);
  }
};

// The nearest neighbour of every query, one way or both.
template <typename T>
struct NearestSearch {
  Direction<T> directions[2];  // From x to y, and back.
  int direction_count;         // With 1, the way back has its clouds but no results.
  Norm norm;
  const void* y_bvh = nullptr;  // What `build_bvh` made of y, or null.

  int dims() const { return directions[0].queries.dims; }

  // Enough tiles of 2^bits slots for the queries of either direction.
  int64_t query_tiles(int bits) const {
    return std::max(directions[0].queries.tiles(bits),
                    directions[direction_count - 1].queries.tiles(bits));
  }

  int largest_target() const {
    return std::max(directions[0].targets.capacity,
                    directions[direction_count - 1].targets.capacity);
  }
};

// Runs the search that it was prepared for, or one on another selection of the same clouds. Its
// BVHs live in the scratch memory of the backend that prepared it.
template <typename Backend, typename T>
using NearestSearcher = std::function<void(const Backend&, const NearestSearch<T>&)>;

template <typename T>
NearestSearcher<Cpu, T> prepare_nearest(Cpu cpu, const NearestSearch<T>& search);
template <typename T>
NearestSearcher<Cuda, T> prepare_nearest(const Cuda& cuda, const NearestSearch<T>& search);

enum class Order : uint8_t { kByDistance, kByIndex };  // Ties in distance go by index.

// The first k targets in `order` among those no farther than `max_distance`, for every query.
// Unused entries get distance 0, or NaN if the query is searched and not finite. Where queries and
// targets are the same memory, one BVH serves both.
template <typename T>
struct TopKSearch {
  Direction<T> direction;
  int k;  // 1 or more.
  Norm norm;
  T max_distance;   // Inclusive. Infinity admits distances that overflowed; negative admits none.
  Order order;      // kByIndex comes with the squared norm only.
  int64_t* counts;  // The entries used, for each slot of the queries. Null when not wanted.
  const void* y_bvh = nullptr;
  bool needs_neighbor = false;  // As in a nearest search: a searched query with none gets NaN.
};

// One direction of a nearest search, asked as a top-k search.
template <typename T>
TopKSearch<T> as_top_k(const NearestSearch<T>& search, int side) {
  return {search.directions[side],
          1,
          search.norm,
          kInfinity<T>,
          Order::kByDistance,
          nullptr,
          side == 0 ? search.y_bvh : nullptr,
          true};
}

template <typename T>
void find_top_k(Cpu cpu, const TopKSearch<T>& search);
template <typename T>
void find_top_k(const Cuda& cuda, const TopKSearch<T>& search);

// Whether `find_top_k` on the GPU would search through a BVH of the targets.
template <typename T>
bool cuda_top_k_uses_bvh(const TopKSearch<T>& search);

}  // namespace pointops
