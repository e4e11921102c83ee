// The arrays of one pair's auction. auction.h explains bidders, objects and reduced costs.
//
// No cost matrix is stored. To find a bidder's best objects, a scan computes reduced costs from the
// coordinates, and prunes with a one-level BVH: objects lie in Hilbert order, in leaves of 32. No
// reduced cost in a leaf is below the cost to its AABB plus its least price, so most leaves are
// skipped. An object's lane is its index within its leaf.
#pragma once

#include "core/aosoa.h"
#include "core/arena.h"
#include "spatial/clouds.h"

namespace pointops::auction {

constexpr int kLeafSize = kAosoaWidth;
constexpr int kNoOwner = -1;

// The result of a scan for a bidder.
template <typename R>
struct BestObject {
  int object;
  R reduced_cost;
  R second_best;  // The least reduced cost of all other objects, capped by the tolerance.
};

// How inexact a scan may be. With both values zero it finds the exact minimum.
template <typename R>
struct BidTolerance {
  // Objects within this of the best count as tied, and `break_tie` chooses among them.
  R tie_width;
  // The second best is capped at this much above the best. That only makes a bid smaller, and it
  // lets the scan skip more leaves.
  R max_margin;

  // The reduced cost above which no object matters, given the best two of any one leaf.
  POINTOPS_INLINE R scan_limit(R best, R second) const {
    return larger(best + tie_width, smaller(second, best + max_margin));
  }
};

// A scan keeps each lane's best object over all leaves. Of the lanes that are tied, this takes the
// first at or after the bidder's own, cyclically, so that similar bidders want different objects.
POINTOPS_INLINE int break_tie(uint32_t tied_lanes, int bidder) {
  const int start = bidder & (kLeafSize - 1);
  const auto rotated =
      static_cast<uint32_t>((uint64_t{tied_lanes} << kLeafSize | tied_lanes) >> start);
  return (start + lowest_bit(rotated)) & (kLeafSize - 1);
}

// R is the type of coordinates and prices. Points with fewer axes than kDims are padded with zeros.
template <typename R, int kDims>
struct State {
  using Real = R;

  int size;  // The number of bidders, and of objects.
  int dims;
  bool squared;
  int leaves;
  R* bidder_coords;  // (size, dims)
  Aosoa<R> objects;  // Coordinates, then the price. The last leaf is padded with infinite prices.
  Aosoa<R> bounds;   // For each leaf: its AABB's low corner and high corner, then its least price.
  R* bidder_values;  // For each bidder: see `increment` and `min_reduced_cost`.
  int* assignment;   // For each bidder: its object or, while unassigned, the last one it bid for.
  int* owners;       // For each object: its bidder, or kNoOwner.
  // For each object: the argmax key of the highest bid or the shortest path to it. Zero otherwise.
  uint32_t* winners;
  int* distances;   // For each object: the length of the shortest path to it.
  int* unassigned;  // A list of bidders, in no particular order.
  int* temporary;   // Room for one value for each bidder.

  // The memory that the constructor lays the arrays out in.
  POINTOPS_INLINE static int64_t bytes(int capacity, int point_dims) {
    const int64_t axes = kDims == kDynamicDims ? point_dims : kDims;
    const int64_t slots = round_up(capacity, kLeafSize);
    const int64_t reals =
        slots * (2 * axes + 2) + round_up(slots / kLeafSize, kLeafSize) * (2 * axes + 1);
    return reals * int64_t{sizeof(R)} + 6 * slots * int64_t{sizeof(int)};
  }

  POINTOPS_INLINE State(char* memory, int capacity, int size, int point_dims, bool squared)
      : size(size),
        dims(kDims == kDynamicDims ? point_dims : kDims),
        squared(squared),
        leaves(ceil_div(size, kLeafSize)) {
    const int slots = round_up(capacity, kLeafSize);
    Arena arena(memory);
    objects = {arena.take<R>(slots * (dims + 1)), dims + 1};
    bounds = {arena.take<R>(round_up(slots / kLeafSize, kLeafSize) * (2 * dims + 1)), 2 * dims + 1};
    bidder_coords = arena.take<R>(slots * dims);
    bidder_values = arena.take<R>(slots);
    assignment = arena.take<int>(slots);
    owners = arena.take<int>(slots);
    winners = arena.take<uint32_t>(slots);
    distances = arena.take<int>(slots);
    unassigned = arena.take<int>(slots);
    temporary = arena.take<int>(slots);
  }

  POINTOPS_INLINE int axes() const { return kDims == kDynamicDims ? dims : kDims; }
  POINTOPS_INLINE R* coords_of(int bidder) const { return bidder_coords + bidder * axes(); }
  POINTOPS_INLINE R& price(int object) const { return objects(object, axes()); }
  POINTOPS_INLINE bool is_assigned(int bidder) const {
    return owners[assignment[bidder]] == bidder;
  }

  // These two share their storage: a bid overwrites the least reduced cost.
  POINTOPS_INLINE R& increment(int bidder) const { return bidder_values[bidder]; }
  POINTOPS_INLINE R& min_reduced_cost(int bidder) const { return bidder_values[bidder]; }

  POINTOPS_INLINE R cost(const R* from, int object) const {
    R sum = 0;
    for (int axis = 0; axis < axes(); ++axis)
      sum = add_axis(sum, from[axis] - objects(object, axis));
    return squared ? sum : std::sqrt(sum);
  }

  POINTOPS_INLINE R reduced_cost(const R* from, int object) const {
    return cost(from, object) + price(object);
  }

  POINTOPS_INLINE R own_reduced_cost(int bidder) const {
    return reduced_cost(coords_of(bidder), assignment[bidder]);
  }

  // Needs an up-to-date `min_reduced_cost`.
  POINTOPS_INLINE R slack(int bidder) const {
    return own_reduced_cost(bidder) - min_reduced_cost(bidder);
  }

  // As prices rise, a stale least price is still a lower bound. It only prunes less.
  POINTOPS_INLINE void update_min_price(int leaf) const {
    bounds(leaf, 2 * axes()) = extremum<false>(leaf, axes());
  }

  POINTOPS_INLINE void fit_leaf(int leaf) const {
    for (int axis = 0; axis < axes(); ++axis) {
      bounds(leaf, axis) = extremum<false>(leaf, axis);
      bounds(leaf, axes() + axis) = extremum<true>(leaf, axis);
    }
    update_min_price(leaf);
  }

 private:
  // The extreme of one field in a leaf. Neighbouring threads start at different lanes, to avoid
  // shared memory bank conflicts.
  template <bool kMaximum>
  POINTOPS_INLINE R extremum(int leaf, int field) const {
    const R* values = &objects(leaf * kLeafSize, field);
    R found = values[leaf & (kLeafSize - 1)];
    POINTOPS_NO_UNROLL
    for (int step = 1; step < kLeafSize; ++step) {
      const R value = values[(leaf + step) & (kLeafSize - 1)];
      found = (kMaximum ? value > found : value < found) ? value : found;
    }
    return found;
  }
};

}  // namespace pointops::auction
