// One warp's scan of all objects for one bidder's candidates. It tests the bounds of 32 leaves at a
// time, a lane for each, and then visits the leaves that pass, a lane for each object. Each lane
// keeps the best two objects that it sees, and the candidates are the best of those 64.
#pragma once

#include "core/warp.cuh"
#include "ops/emd/auction/state.h"

namespace pointops::auction {

static_assert(kLeafSize == kWarpSize);

// The reduced costs of objects for one bidder.
template <typename R, int kDims>
class BidderCosts {
 public:
  __device__ BidderCosts(const State<R, kDims, uint16_t>& state, int bidder)
      : state_(state), bidder_(bidder) {
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) from_[axis] = state.bidders(bidder, axis);
  }

  // Takes several objects at once, so that their loads overlap.
  template <int kCount>
  __device__ void of_objects(const R* const (&objects)[kCount], R (&found)[kCount]) const {
#pragma unroll
    for (R& sum : found) sum = 0;
    R prices[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) prices[i] = objects[i][state_.axes() * kLeafSize];
#pragma unroll(kDims == kDynamicDims ? 1 : kDims)
    for (int axis = 0; axis < state_.axes(); ++axis) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        found[i] = add_axis(found[i], from(axis) - objects[i][axis * kLeafSize]);
      }
    }
    if (!state_.squared) {
#pragma unroll
      for (R& sum : found) sum = sqrt(sum);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) found[i] += prices[i];
  }

  // For this lane's leaf in a group of 32: the cost to its AABB plus its least price.
  __device__ R leaf_lower_bound(int group) const {
    const R* field = state_.bounds.group(group) + lane_index();
    const int high = state_.axes() * kLeafSize;
    R sum = 0;
#pragma unroll(kDims == kDynamicDims ? 1 : kDims)
    for (int axis = 0; axis < state_.axes(); ++axis, field += kLeafSize) {
      sum = add_axis(sum, max(max(*field - from(axis), from(axis) - field[high]), R{0}));
    }
    const R least_price = field[high];
    return (state_.squared ? sum : sqrt(sum)) + least_price;
  }

 private:
  __device__ R from(int axis) const {
    return kDims == kDynamicDims ? state_.bidders(bidder_, axis) : from_[axis];
  }

  const State<R, kDims, uint16_t>& state_;
  const int bidder_;
  R from_[kDims == kDynamicDims ? 1 : kDims];
};

// A lane's share of a scan's result.
template <typename R>
struct Scan {
  int objects[2] = {};
  int ranks[2];  // In the new list of candidates. An object is left out if it has kCandidates or
                 // more.
  R min_reduced_cost;
  R floor;

  template <int kDims>
  __device__ Scan(const State<R, kDims, uint16_t>& state, int bidder) {
    const BidderCosts<R, kDims> costs(state, bidder);
    // The new candidates are no worse than the worst of the old ones.
    R old[1];
    costs.of_objects({&state.objects(state.candidates_of(bidder)[lane_index() % kCandidates], 0)},
                     old);
    const R limit = warp_max(old[0]);

#pragma unroll 1
    for (int first = 0; first < state.leaves(); first += kLeafSize) {
      const R bound = costs.leaf_lower_bound(first / kLeafSize);
      unsigned leaves = ballot((first + lane_index() < state.leaves()) & (bound <= limit));
      while (leaves != 0) {
        const int one = first + pop_last(leaves);
        const bool has_other = leaves != 0;
        const int other = has_other ? first + pop_last(leaves) : one;
        R found[2];
        costs.of_objects(
            {state.objects.group(one) + lane_index(), state.objects.group(other) + lane_index()},
            found);
        keep(one, found[0]);
        keep(other, has_other ? found[1] : kInfinity<R>);
      }
    }
    for (int& object : objects) object = object * kLeafSize + lane_index();
    select(limit);
  }

 private:
  // The highest bit takes one instruction fewer to find than the lowest.
  __device__ static int pop_last(unsigned& lanes) {
    const int lane = kWarpSize - 1 - __clz(lanes);
    lanes ^= 1U << lane;
    return lane;
  }

  __device__ void keep(int leaf, R found) {
    objects[1] = found < best_[0] ? objects[0] : found < best_[1] ? leaf : objects[1];
    objects[0] = found < best_[0] ? leaf : objects[0];
    best_[2] = min(best_[2], max(best_[1], found));
    best_[1] = min(best_[1], max(best_[0], found));
    best_[0] = min(best_[0], found);
  }

  // Bisects for a threshold that admits nearly kCandidates objects, and fills the list with some of
  // the next ones. The floor is that of the objects left out, so a poor threshold does no harm.
  __device__ void select(R limit) {
    constexpr int kMaxSteps = 10;
    min_reduced_cost = warp_min(best_[0]);
    R low = min_reduced_cost;
    R high = min(limit, warp_max(best_[0]));  // Always admits kCandidates or more.
#pragma unroll 1
    for (int step = 0; step < kMaxSteps; ++step) {
      const R middle = (low + high) / 2;
      const int count = __popc(ballot(best_[0] <= middle)) + __popc(ballot(best_[1] <= middle));
      (count > kCandidates ? high : low) = middle;
      if (kCandidates - 2 <= count && count <= kCandidates) break;
    }

    int count = 0;
    ranks[0] = ranks[1] = kCandidates;
    const auto append = [&](int which, bool is_taken) {
      const unsigned lanes = ballot(is_taken);
      if (is_taken) ranks[which] = count + rank_among(lanes);
      count += __popc(lanes);
    };
    append(0, best_[0] <= low);
    append(1, best_[1] <= low);
    append(0, low < best_[0] && best_[0] <= high);
    append(1, low < best_[1] && best_[1] <= high);
    const R left_out = ranks[0] >= kCandidates   ? best_[0]
                       : ranks[1] >= kCandidates ? best_[1]
                                                 : best_[2];
    floor = min(warp_min(left_out), limit);
  }

  R best_[3] = {kInfinity<R>, kInfinity<R>, kInfinity<R>};  // This lane's least reduced costs.
};

}  // namespace pointops::auction
