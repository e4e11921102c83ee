// One warp's scan of the objects for one bidder. It tests the bounds of 32 leaves at a time, a lane
// for each, and then visits the leaves that pass, a lane for each object.
#pragma once

#include "core/warp.cuh"
#include "ops/emd/auction/state.h"

namespace pointops::auction {

static_assert(kLeafSize == kWarpSize);

template <typename R, int kDims>
class Scan {
 public:
  __device__ Scan(const State<R, kDims>& state, int bidder) : state_(state), bidder_(bidder) {
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) from_[axis] = state.coords_of(bidder)[axis];
  }

  __device__ BestObject<R> find_best(BidTolerance<R> tolerance) const {
    // The leaf of the bidder's last object is likely to be good still, and gives a tight limit.
    const R hinted = reduced_cost(static_cast<unsigned>(state_.assignment[bidder_]) / kLeafSize);
    const R hint_best = warp_min_distance(hinted);
    const R limit = tolerance.scan_limit(
        hint_best, warp_min_distance(hinted > hint_best ? hinted : kInfinity<R>));

    // Each lane keeps the best two of the objects that it sees.
    R best = kInfinity<R>;
    R second = kInfinity<R>;
    int best_leaf = 0;
    for_each_leaf(limit, [&](int leaf, R found) {
      if (found < best) best_leaf = leaf;
      second = min(second, max(best, found));
      best = min(best, found);
    });

    const R lowest = warp_min_distance(best);
    const int lane = break_tie(ballot(best <= lowest + tolerance.tie_width), bidder_);
    const R second_best = warp_min_distance(lane_index() == lane ? second : best);
    return {shuffle(best_leaf, lane) * kLeafSize + lane, shuffle(best, lane),
            min(second_best, lowest + tolerance.max_margin)};
  }

  template <typename Visit>
  __device__ void for_each_within(R limit, Visit visit) const {
    for_each_leaf(limit, [&](int leaf, R found) {
      if (found <= limit) visit(leaf * kLeafSize + lane_index(), found);
      __syncwarp();
    });
  }

 private:
  __device__ R from(int axis) const {
    return kDims == kDynamicDims ? state_.coords_of(bidder_)[axis] : from_[axis];
  }

  // The reduced cost of this lane's object in the leaf.
  template <bool kSquared>
  __device__ R reduced_cost(int leaf) const {
    const R* field = state_.objects.group(leaf) + lane_index();
    R sum = 0;
    for (int axis = 0; axis < state_.axes(); ++axis, field += kLeafSize) {
      sum = add_axis(sum, from(axis) - *field);
    }
    return (kSquared ? sum : sqrt(sum)) + *field;
  }

  __device__ R reduced_cost(int leaf) const {
    return state_.squared ? reduced_cost<true>(leaf) : reduced_cost<false>(leaf);
  }

  // For this lane's leaf in a group of 32: the cost to its AABB plus its least price.
  __device__ R leaf_lower_bound(int group) const {
    const R* field = state_.bounds.group(group) + lane_index();
    const int high = state_.axes() * kLeafSize;
    R sum = 0;
    for (int axis = 0; axis < state_.axes(); ++axis, field += kLeafSize) {
      sum = add_axis(sum, max(max(*field - from(axis), from(axis) - field[high]), R{0}));
    }
    return (state_.squared ? sum : sqrt(sum)) + field[high];
  }

  // Calls `visit(leaf, reduced cost)` for each leaf whose lower bound is within the limit.
  template <typename Visit>
  __device__ void for_each_leaf(R limit, Visit visit) const {
    for (int group = 0; group * kLeafSize < state_.leaves; ++group) {
      const int first = group * kLeafSize;
      unsigned candidates =
          ballot(first + lane_index() < state_.leaves && leaf_lower_bound(group) <= limit);
      const auto visit_all = [&](auto squared) {
        while (candidates != 0) {
          const int leaf = first + pop_lane(candidates);
          visit(leaf, reduced_cost<decltype(squared)::value>(leaf));
        }
      };
      state_.squared ? visit_all(std::true_type{}) : visit_all(std::false_type{});
    }
  }

  const State<R, kDims>& state_;
  const int bidder_;
  R from_[kDims == kDynamicDims ? 1 : kDims];
};

}  // namespace pointops::auction
