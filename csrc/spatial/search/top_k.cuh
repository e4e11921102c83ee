// The answer to a top-k search for one query, which a whole warp holds. The BVH and brute force
// both feed it 32 targets at a time.
//
// Its list has 32 or 64 entries. A larger k takes several passes over the targets, each of which
// finds the next 64 neighbours.
#pragma once

#include "spatial/search/sorted_list.cuh"

namespace pointops {

template <typename T, Order kOrder, int kPerLane>
class TopK {
  static constexpr bool kByIndex = kOrder == Order::kByIndex;
  static constexpr int kFewKeys = 4;  // Up to this many are quicker to insert than to merge.

  // Keys by index leave the distance out, and `store` measures it again.
  using Key = std::conditional_t<kByIndex, int, Candidate<T>>;

 public:
  static constexpr bool kHasPasses = kPerLane > 1;
  static constexpr int kCapacity = kPerLane * kWarpSize;

  // Begins the pass for the entries from `first_entry` on. Passes come in order, from 0.
  __device__ void begin_pass(const TopKSearch<T>& search, int first_entry) {
    floor_ = first_entry == 0 ? key_of(-1, -1) : ceiling_;
    ceiling_ = end(search);
    list_.fill(ceiling_);
    is_empty_ = true;
  }

  // Whether the last pass ran out of targets.
  __device__ bool is_exhausted() const { return kHasPasses && index_of(floor_) == kNotFound; }

  // Whether a target would make the list. For a node, pass its least distance and lowest index.
  __device__ bool admits(const TopKSearch<T>& search, T distance, int index) const {
    return (key_of(distance, index) < ceiling_) & (!kByIndex || distance <= search.max_distance);
  }

  // Each lane offers one target. NaN is never admitted.
  __device__ void offer(const TopKSearch<T>& search, int first_entry, T distance, int index) {
    const Key key = key_of(distance, index);
    const bool is_admitted = admits(search, distance, index) & (!kHasPasses || floor_ < key);
    unsigned lanes = ballot(is_admitted);
    if (lanes == 0) return;
    if (__popc(lanes) <= kFewKeys) {
      while (lanes != 0) list_.insert(shuffle(key, pop_lane(lanes)));
    } else {
      const Key sorted = sort_keys(is_admitted ? key : end(search));
      if (is_empty_) {
        list_.keys[0] = sorted;
      } else {
        list_.merge(sorted);
      }
    }
    is_empty_ = false;
    ceiling_ = list_.at(min(search.k - first_entry, kCapacity) - 1);
  }

  // Ends a pass over a slice of the targets. Entry i of the answer goes to `entries[i * stride]`.
  __device__ void store_partial(const TopKSearch<T>& search, int first_entry, Candidate<T>* entries,
                                int stride) const {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int entry = first_entry + i * kWarpSize + lane_index();
      if (entry < search.k) entries[int64_t{entry} * stride] = candidate_of(list_.keys[i]);
    }
  }

  // Ends a pass. `is_nan` says whether unused entries get NaN.
  __device__ void store(const TopKSearch<T>& search, int first_entry, int pair, int query,
                        bool is_nan) const {
    const Direction<T>& direction = search.direction;
    const int64_t slot = direction.queries.slot(pair, query);
    int used = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int entry = first_entry + i * kWarpSize + lane_index();
      const bool is_used = entry < search.k && index_of(list_.keys[i]) != kNotFound;
      if (search.counts != nullptr) used += __popc(ballot(is_used));
      if (entry >= search.k) continue;
      Candidate<T> found = candidate_of(list_.keys[i]);
      if (kByIndex && is_used) {
        found.distance =
            distance(direction.queries.point(pair, query),
                     direction.targets.point(pair, found.index), direction.queries.dims);
      }
      direction.results.store(slot * search.k + entry, found, direction.targets.first_index(pair),
                              is_nan);
    }
    if (search.counts != nullptr && lane_index() == 0 && (used > 0 || first_entry == 0)) {
      search.counts[slot] = first_entry + used;
    }
  }

 private:
  __device__ static Key key_of(T distance, int index) {
    if constexpr (kByIndex) {
      return index;
    } else {
      return {distance, index};
    }
  }

  __device__ static int index_of(int key) { return key; }
  __device__ static int index_of(Candidate<T> key) { return key.index; }

  __device__ static Candidate<T> candidate_of(int key) { return {0, key}; }
  __device__ static Candidate<T> candidate_of(Candidate<T> key) { return key; }

  // Fills unused entries. Every target in range comes before it.
  __device__ static Key end(const TopKSearch<T>& search) {
    return key_of(search.max_distance, kNotFound);
  }

  SortedList<Key, kPerLane> list_;
  Key floor_;    // Earlier passes found the keys up to this one.
  Key ceiling_;  // The last entry that is wanted. A new key has to come before it.
  bool is_empty_;
};

// Calls `body(norm, order, per_lane)` with the compile-time constants that suit a search.
template <typename T, typename Body>
void with_top_k_constants(const TopKSearch<T>& search, Body&& body) {
  with_constant<1, 2>(ceil_div(search.k, kWarpSize), [&](auto per_lane) {
    if (search.order == Order::kByIndex) {
      return body(std::integral_constant<Norm, Norm::kSquared>{},
                  std::integral_constant<Order, Order::kByIndex>{}, per_lane);
    }
    with_norm(search.norm, [&](auto norm) {
      body(norm, std::integral_constant<Order, Order::kByDistance>{}, per_lane);
    });
  });
}

}  // namespace pointops
