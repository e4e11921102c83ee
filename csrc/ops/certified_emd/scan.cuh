// A bidder's scans of a market, by one warp. A lane holds one place of a leaf, or one leaf's bound.
#pragma once

#include "core/warp.cuh"
#include "ops/certified_emd/market.h"

namespace pointops::certified {

static_assert(kLeaf == kWarpSize);

template <typename R, int kDims>
class Scan {
 public:
  __device__ Scan(const Market<R, kDims>& market, int bidder) : market_(market), bidder_(bidder) {
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) from_[axis] = market.position(bidder)[axis];
  }

  __device__ Choice<R> choose(Taste<R> taste) const {
    const R nearby = charge(static_cast<unsigned>(market_.wishes[bidder_]) / kLeaf);
    const R known = warp_min_distance(nearby);
    const R limit = taste.limit(known, warp_min_distance(nearby > known ? nearby : kInfinity<R>));

    R best = kInfinity<R>;
    R second = kInfinity<R>;
    int best_leaf = 0;
    for_each_leaf(limit, [&](int leaf, R found) {
      if (found < best) best_leaf = leaf;
      second = min(second, max(best, found));
      best = min(best, found);
    });

    const R lowest = warp_min_distance(best);
    const int place = first_place_from(ballot(best <= lowest + taste.leeway), bidder_);
    const R other = warp_min_distance(lane_index() == place ? second : best);
    return {shuffle(best_leaf, place) * kLeaf + place, shuffle(best, place),
            min(other, lowest + taste.sight)};
  }

  template <typename Visit>
  __device__ void within(R limit, Visit visit) const {
    for_each_leaf(limit, [&](int leaf, R found) {
      if (found <= limit) visit(leaf * kLeaf + lane_index(), found);
      __syncwarp();
    });
  }

 private:
  __device__ R from(int axis) const {
    return kDims == kDynamicDims ? market_.position(bidder_)[axis] : from_[axis];
  }

  template <bool kSquared>
  __device__ R charge(int leaf) const {
    const R* rows = market_.objects.of_run(leaf) + lane_index();
    R sum = 0;
    for (int axis = 0; axis < market_.axes(); ++axis, rows += kLeaf) {
      sum = add_axis(sum, from(axis) - *rows);
    }
    return (kSquared ? sum : sqrt(sum)) + *rows;
  }

  __device__ R charge(int leaf) const {
    return market_.squared ? charge<true>(leaf) : charge<false>(leaf);
  }

  __device__ R least_possible_charge(int run) const {
    const R* rows = market_.bounds.of_run(run) + lane_index();
    const int high = market_.axes() * kLeaf;
    R sum = 0;
    for (int axis = 0; axis < market_.axes(); ++axis, rows += kLeaf) {
      sum = add_axis(sum, max(max(*rows - from(axis), from(axis) - rows[high]), R{0}));
    }
    return (market_.squared ? sum : sqrt(sum)) + rows[high];
  }

  template <typename Visit>
  __device__ void for_each_leaf(R limit, Visit visit) const {
    for (int run = 0; run * kLeaf < market_.leaves; ++run) {
      const int first = run * kLeaf;
      unsigned near =
          ballot(first + lane_index() < market_.leaves && least_possible_charge(run) <= limit);
      const auto visit_all = [&](auto squared) {
        while (near != 0) {
          const int leaf = first + pop_lane(near);
          visit(leaf, charge<decltype(squared)::value>(leaf));
        }
      };
      market_.squared ? visit_all(std::true_type{}) : visit_all(std::false_type{});
    }
  }

  const Market<R, kDims>& market_;
  const int bidder_;
  R from_[kDims == kDynamicDims ? 1 : kDims];
};

}  // namespace pointops::certified
