// The state of one pair's auction. The points of one cloud are bidders, those of the other objects.
// A bidder's charge for an object is the cost between them plus the object's price.
//
// Objects lie in curve order, in leaves of 32. No charge in a leaf is below the cost to its
// bounding box plus its floor price, so a scan can pass over most leaves.
#pragma once

#include "spatial/clouds.h"

namespace pointops::certified {

constexpr int kLeaf = 32;
constexpr int kNobody = -1;

// What a scan finds for a bidder.
template <typename R>
struct Choice {
  int object;
  R charge;
  R best_other;  // The least charge among all other objects.
};

// How a scan chooses. Of each place in a leaf it takes the best object over all leaves. Of those
// within `leeway` of the very best it takes the first from the bidder's own place on, so that
// bidders who are alike do not all want the same one.
template <typename R>
struct Taste {
  R leeway;
  R sight;  // Charges this far above the best need not be found: `best_other` stops there.

  // How far a scan must look, given the two least charges in the leaf of the bidder's last wish.
  POINTOPS_INLINE R limit(R least, R next) const {
    return larger(least + leeway, smaller(next, least + sight));
  }
};

POINTOPS_INLINE int first_place_from(uint32_t places, int bidder) {
  const int start = bidder & (kLeaf - 1);
  const auto turned = static_cast<uint32_t>((uint64_t{places} << kLeaf | places) >> start);
  return (start + lowest_bit(turned)) & (kLeaf - 1);
}

// Rows of 32 values, `rows` of them for each run of 32 items.
template <typename R>
struct Strips {
  R* values;
  int rows;

  POINTOPS_INLINE R* of_run(int run) const { return values + run * (rows * kLeaf); }

  POINTOPS_INLINE R& operator()(int item, int row) const {
    return of_run(static_cast<unsigned>(item) / kLeaf)[row * kLeaf + (item & (kLeaf - 1))];
  }
};

// R is the type of coordinates and prices. With a fixed kDims, missing axes are zero.
template <typename R, int kDims>
struct Market {
  using Real = R;

  int size;
  int dims;
  bool squared;
  int leaves;
  R* positions;       // (size, dims): the bidders.
  Strips<R> objects;  // The axes, then the price. The last leaf is padded with infinite prices.
  Strips<R> bounds;   // For each leaf: its low corner, its high corner, and its floor price.
  R* amounts;         // For each bidder: its bid, or its least charge.
  int* wishes;        // For each bidder: the object that it holds, or last wanted.
  int* owners;        // For each object, as are the next two.
  uint32_t* claims;   // The strongest so far. Zero between steps.
  int* levels;
  int* waiting;  // The bidders with no object, in no particular order.
  int* spare;

  POINTOPS_INLINE static int64_t bytes(int capacity, int given_dims) {
    const int64_t axes = kDims == kDynamicDims ? given_dims : kDims;
    const int64_t slots = round_up(capacity, kLeaf);
    const int64_t reals = slots * (2 * axes + 2) + round_up(slots / kLeaf, kLeaf) * (2 * axes + 1);
    return reals * int64_t{sizeof(R)} + 6 * slots * int64_t{sizeof(int)};
  }

  POINTOPS_INLINE Market(char* memory, int capacity, int size, int given_dims, bool squared)
      : size(size),
        dims(kDims == kDynamicDims ? given_dims : kDims),
        squared(squared),
        leaves(ceil_div(size, kLeaf)) {
    const int slots = round_up(capacity, kLeaf);
    objects = {take<R>(memory, slots * (dims + 1)), dims + 1};
    bounds = {take<R>(memory, round_up(slots / kLeaf, kLeaf) * (2 * dims + 1)), 2 * dims + 1};
    positions = take<R>(memory, slots * dims);
    amounts = take<R>(memory, slots);
    wishes = take<int>(memory, slots);
    owners = take<int>(memory, slots);
    claims = take<uint32_t>(memory, slots);
    levels = take<int>(memory, slots);
    waiting = take<int>(memory, slots);
    spare = take<int>(memory, slots);
  }

  POINTOPS_INLINE int axes() const { return kDims == kDynamicDims ? dims : kDims; }
  POINTOPS_INLINE R* position(int bidder) const { return positions + bidder * axes(); }
  POINTOPS_INLINE R& price(int object) const { return objects(object, axes()); }
  POINTOPS_INLINE bool holds(int bidder) const { return owners[wishes[bidder]] == bidder; }

  POINTOPS_INLINE R cost(const R* from, int object) const {
    R sum = 0;
    for (int axis = 0; axis < axes(); ++axis)
      sum = add_axis(sum, from[axis] - objects(object, axis));
    return squared ? sum : std::sqrt(sum);
  }

  POINTOPS_INLINE R charge(const R* from, int object) const {
    return cost(from, object) + price(object);
  }

  // Floors stay valid as prices rise, only less useful.
  POINTOPS_INLINE void raise_floor(int leaf) const {
    bounds(leaf, 2 * axes()) = extreme<false>(leaf, axes());
  }

  POINTOPS_INLINE void bound(int leaf) const {
    for (int axis = 0; axis < axes(); ++axis) {
      bounds(leaf, axis) = extreme<false>(leaf, axis);
      bounds(leaf, axes() + axis) = extreme<true>(leaf, axis);
    }
    raise_floor(leaf);
  }

 private:
  template <typename Value>
  POINTOPS_INLINE static Value* take(char*& memory, int count) {
    auto* values = reinterpret_cast<Value*>(memory);
    memory += count * sizeof(Value);
    return values;
  }

  // Each leaf starts at another place, so that threads read different banks.
  template <bool kHighest>
  POINTOPS_INLINE R extreme(int leaf, int row) const {
    const R* values = &objects(leaf * kLeaf, row);
    R found = values[leaf & (kLeaf - 1)];
    POINTOPS_NO_UNROLL
    for (int step = 1; step < kLeaf; ++step) {
      const R value = values[(leaf + step) & (kLeaf - 1)];
      found = (kHighest ? value > found : value < found) ? value : found;
    }
    return found;
  }
};

}  // namespace pointops::certified
