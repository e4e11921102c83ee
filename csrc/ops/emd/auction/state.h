// The arrays of one pair's auction. auction.h explains bidders, objects and reduced costs.
//
// No cost matrix is stored. Each bidder has a short list of candidates: the objects that were best
// for it when it last scanned them all. Its floor is the least reduced cost that any other object
// had then. Prices only rise, so the floor stays a lower bound, and a candidate at or below it is
// still the best object of all. A bidder without such a candidate is stale, and must scan again.
//
// A scan computes reduced costs from the coordinates, and prunes with a one-level BVH: objects lie
// in Hilbert order, in leaves of 32. No reduced cost in a leaf is below the cost to its AABB plus
// its least price, so most leaves are skipped.
#pragma once

#include "core/aosoa.h"
#include "spatial/clouds.h"

namespace pointops::auction {

constexpr int kLeafSize = kAosoaWidth;
constexpr int kCandidates = 16;
constexpr int kNoOwner = -1;

// A point of a coarser level stands for this many of the level before. See multiscale.h.
constexpr int kGroupSize = 4;
constexpr int kMinCoarseSize = 32;

// A bidder's best candidate.
template <typename R>
struct Choice {
  int object;
  R reduced_cost;
  R second_best;  // The least reduced cost of its other candidates.
};

// Where a scan lists the candidate of this rank. The first of equally good candidates is chosen, so
// the rotation makes similar bidders want different objects.
POINTOPS_INLINE int slot_of_candidate(int bidder, int rank) {
  return (bidder + rank) & (kCandidates - 1);
}

// R is the type of coordinates and prices, and Index that of candidates. Points with fewer axes
// than kDims are padded with zeros.
template <typename R, int kDims, typename Index>
struct State {
  using Real = R;

  int size;  // The number of bidders, and of objects.
  int dims;
  bool squared;
  Aosoa<R> bidders;   // Coordinates, then a value: see `increment` and `min_reduced_cost`.
  Aosoa<R> objects;   // Coordinates, then the price. The last leaf is padded with infinite prices.
  Aosoa<R> bounds;    // For each leaf: its AABB's low corner and high corner, then its least price.
  Index* candidates;  // (size, kCandidates): distinct objects, which may be padding.
  R* floors;          // For each bidder.
  int* assignment;    // For each bidder: its object or, while unassigned, the last one it bid for.
  int* owners;        // For each object: its bidder, or kNoOwner.
  // For each object: the argmax key of the highest bid or the shortest path to it. Zero otherwise.
  uint32_t* winners;
  int* unassigned;        // A list of bidders, in no particular order.
  int* temporary;         // Room for one value for each bidder.
  int* stale;             // A list of bidders. See also `distance`.
  uint32_t* nearest_end;  // One word: the key of the shortest path to an unowned object.

  // The arrays lie in two blocks of memory, so that shared memory can hold the one that is used
  // more even where it cannot hold both. Both sizes are multiples of 64 bytes.
  POINTOPS_INLINE static int64_t hot_bytes(int capacity, int point_dims) {
    const int64_t axes = kDims == kDynamicDims ? point_dims : kDims;
    const int64_t slots = round_up(capacity, kLeafSize);
    const int64_t reals =
        point_values(capacity, axes) + round_up(slots / kLeafSize, kLeafSize) * (2 * axes + 1);
    return reals * int64_t{sizeof(R)} + (6 * slots + kLeafSize) * int64_t{sizeof(int)};
  }

  POINTOPS_INLINE static int64_t cold_bytes(int capacity, int point_dims) {
    const int64_t slots = round_up(capacity, kLeafSize);
    const int64_t reals =
        point_values(capacity, kDims == kDynamicDims ? point_dims : kDims) + slots;
    return reals * int64_t{sizeof(R)} + slots * kCandidates * int64_t{sizeof(Index)};
  }

  // This does without an Arena, whose test for null would hide from the CUDA compiler that `hot` is
  // shared memory.
  POINTOPS_INLINE State(char* hot, char* cold, int capacity, int size, int point_dims, bool squared)
      : size(size), dims(kDims == kDynamicDims ? point_dims : kDims), squared(squared) {
    const int slots = round_up(capacity, kLeafSize);
    const int64_t values = point_values(capacity, dims);
    objects = {reinterpret_cast<R*>(hot), dims + 1};
    bounds = {objects.values + values, 2 * dims + 1};
    assignment = reinterpret_cast<int*>(bounds.group(ceil_div(slots / kLeafSize, kLeafSize)));
    owners = assignment + slots;
    unassigned = owners + slots;
    temporary = unassigned + slots;
    stale = temporary + slots;
    winners = reinterpret_cast<uint32_t*>(stale + slots);
    nearest_end = winners + slots;

    bidders = {reinterpret_cast<R*>(cold), dims + 1};
    floors = bidders.values + values;
    candidates = reinterpret_cast<Index*>(floors + slots);
  }

  // The next level has its points after these, and shares all other arrays.
  POINTOPS_INLINE State coarser() const {
    State next = *this;
    next.size = size / kGroupSize;
    next.objects.values = objects.group(leaves());
    next.bidders.values = bidders.group(leaves());
    return next;
  }

  POINTOPS_INLINE int axes() const { return kDims == kDynamicDims ? dims : kDims; }
  POINTOPS_INLINE int leaves() const { return ceil_div<unsigned>(size, kLeafSize); }
  POINTOPS_INLINE R& price(int object) const { return objects(object, axes()); }
  POINTOPS_INLINE Index* candidates_of(int bidder) const {
    return candidates + bidder * kCandidates;
  }
  POINTOPS_INLINE bool is_assigned(int bidder) const {
    return owners[assignment[bidder]] == bidder;
  }

  // These two share their storage: a bid overwrites the least reduced cost.
  POINTOPS_INLINE R& increment(int bidder) const { return bidders(bidder, axes()); }
  POINTOPS_INLINE R& min_reduced_cost(int bidder) const { return bidders(bidder, axes()); }

  // The length of the shortest path to an object, which overwrites the list of stale bidders.
  POINTOPS_INLINE int& distance(int object) const { return stale[object]; }

  POINTOPS_INLINE R cost(int bidder, int object) const {
    R sum = 0;
    for (int axis = 0; axis < axes(); ++axis) {
      sum = add_axis(sum, bidders(bidder, axis) - objects(object, axis));
    }
    return squared ? sum : std::sqrt(sum);
  }

  POINTOPS_INLINE R own_reduced_cost(int bidder) const {
    return cost(bidder, assignment[bidder]) + price(assignment[bidder]);
  }

  // Needs an up-to-date `min_reduced_cost`.
  POINTOPS_INLINE R slack(int bidder) const {
    return own_reduced_cost(bidder) - min_reduced_cost(bidder);
  }

  // Makes the bidder stale. Its next scan prunes well if the hint is a good object for it.
  POINTOPS_INLINE void reset_candidates(int bidder, int hint) const {
    const int first = larger(smaller(hint - kCandidates / 2, size - kCandidates), 0);
    for (int i = 0; i < kCandidates; ++i) candidates_of(bidder)[i] = static_cast<Index>(first + i);
    floors[bidder] = -kInfinity<R>;
  }

  // As prices rise, an old least price is still a lower bound. It only prunes less.
  POINTOPS_INLINE void update_min_price(int leaf) const {
    bounds(leaf, 2 * axes()) = extremum<false>(leaf, axes());
  }

  POINTOPS_INLINE void fit_leaf(int leaf) const {
    POINTOPS_NO_UNROLL
    for (int axis = 0; axis < axes(); ++axis) {
      bounds(leaf, axis) = extremum<false>(leaf, axis);
      bounds(leaf, axes() + axis) = extremum<true>(leaf, axis);
    }
    update_min_price(leaf);
  }

 private:
  // The length of `bidders` or `objects` with all levels, which only clouds in Hilbert order have.
  POINTOPS_INLINE static int64_t point_values(int capacity, int64_t axes) {
    int slots = round_up(capacity, kLeafSize);
    for (int size = capacity / kGroupSize; size >= kMinCoarseSize && axes <= 4;
         size /= kGroupSize) {
      slots += round_up(size, kLeafSize);
    }
    return slots * (axes + 1);
  }

  // The extreme of one field in a leaf. Neighbouring threads start at different objects, to avoid
  // shared memory bank conflicts.
  template <bool kMaximum>
  POINTOPS_INLINE R extremum(int leaf, int field) const {
    const R* values = &objects(leaf * kLeafSize, field);
    R found = values[leaf & (kLeafSize - 1)];
    POINTOPS_NO_UNROLL
    for (int first = leaf; first < leaf + kLeafSize; first += 4) {
      for (int i = first; i < first + 4; ++i) {
        const R value = values[i & (kLeafSize - 1)];
        found = (kMaximum ? value > found : value < found) ? value : found;
      }
    }
    return found;
  }
};

}  // namespace pointops::auction
