// The auction on a sequence of levels, from coarse to fine. A point of a coarser level is the
// centroid of four that are neighbours in Hilbert order. Its prices are nearly right for the finer
// level, which then needs none of the long phases with a large epsilon.
#pragma once

#include "ops/emd/auction/epsilon_scaling.h"
#include "spatial/order/hilbert.h"

namespace pointops::auction {

// Sets every price to zero, and guesses that the points match in Hilbert order.
template <typename Team, typename State>
POINTOPS_INLINE void start_cold(Team& team, const State& state) {
  team.for_each(state.leaves() * kLeafSize, [&](int i) {
    state.price(i) = i < state.size ? 0 : kInfinity<typename State::Real>;
    state.reset_candidates(i, i);
    state.assignment[i] = state.owners[i] = i;
  });
}

// Whether most of a sample of bidders have one object far nearer than the others, as in a cloud
// against a copy with little noise. Zero prices are then better than those of a coarser level.
template <typename Team, typename State>
POINTOPS_INLINE bool are_twins(Team& team, const State& state) {
  constexpr int kSamples = 32;
  const auto sample = [&](int i) { return sample_index(i, state.size); };
  start_cold(team, state);
  team.for_each(state.leaves(), [&](int leaf) { state.fit_leaf(leaf); });
  team.for_each(kSamples, [&](int i) { state.stale[i] = sample(i); });
  team.scan(state, state.stale, kSamples);
  const int ratio = state.squared ? 16 : 4;
  return team.for_each(kSamples, [&](int i) {
    if (state.min_reduced_cost(sample(i)) * ratio <= state.floors[sample(i)]) team.count();
  }) > kSamples * 3 / 4;
}

// Writes the points of the next level. Up to three points at the end belong to no group.
template <typename Team, typename State>
POINTOPS_INLINE void coarsen(Team& team, const State& fine) {
  using R = typename State::Real;
  const State coarse = fine.coarser();
  team.for_each(coarse.leaves() * kLeafSize, [&](int i) {
    const int first = smaller(i, coarse.size - 1) * kGroupSize;
    const auto centroid = [&](const Aosoa<R>& points, int axis) {
      R sum = 0;
      for (int k = 0; k < kGroupSize; ++k) sum += points(first + k, axis) / kGroupSize;
      return sum;
    };
    POINTOPS_NO_UNROLL
    for (int axis = 0; axis < fine.axes(); ++axis) {
      coarse.bidders(i, axis) = centroid(fine.bidders, axis);
      coarse.objects(i, axis) = centroid(fine.objects, axis);
    }
  });
}

// Starts from the solution of the next coarser level. Each object gets the lowest price at which no
// coarse bidder would prefer it: the greatest `min_reduced_cost - cost` of those bidders, which is
// known as the c-transform. A scan with the roles exchanged finds it, negated. All prices are then
// raised a little, so that only outliers are cut off at zero.
template <typename Team, typename State>
POINTOPS_INLINE void start_warm(Team& team, const State& fine, double coarse_spread) {
  using R = typename State::Real;
  const State coarse = fine.coarser();
  const auto parent = [&](int i) { return smaller(i / kGroupSize, coarse.size - 1); };
  State exchanged = coarse;
  exchanged.objects = coarse.bidders;
  exchanged.bidders = fine.objects;

  team.for_each(coarse.leaves() * kLeafSize, [&](int i) {
    const bool counts = i < coarse.size && coarse.is_assigned(i);
    exchanged.price(i) = counts ? -coarse.min_reduced_cost(i) : kInfinity<R>;
  });
  team.for_each(exchanged.leaves(), [&](int leaf) { exchanged.fit_leaf(leaf); });
  team.for_each(fine.size, [&](int object) {
    exchanged.reset_candidates(object, coarse.owners[parent(object)]);
    exchanged.stale[object] = object;
  });
  team.scan(exchanged, exchanged.stale, fine.size);

  // The members of two matched groups are matched in order. That takes three steps, since both
  // levels share the arrays.
  team.for_each(fine.leaves() * kLeafSize, [&](int i) {
    const R price = static_cast<R>(coarse_spread) - fine.price(i);
    fine.price(i) = i < fine.size ? larger(price, R{0}) : kInfinity<R>;
    const int object = coarse.assignment[parent(i)] * kGroupSize + i % kGroupSize;
    fine.reset_candidates(i, object);
    fine.temporary[i] =
        i / kGroupSize < coarse.size && coarse.is_assigned(parent(i)) ? object : kNoOwner;
  });
  team.for_each(fine.size, [&](int object) { fine.owners[object] = kNoOwner; });
  team.for_each(fine.size, [&](int bidder) {
    fine.assignment[bidder] = larger(fine.temporary[bidder], 0);
    if (fine.temporary[bidder] != kNoOwner) fine.owners[fine.temporary[bidder]] = bidder;
  });
}

struct Outcome {
  bool is_complete;    // Whether `assignment` holds a permutation.
  double lower_bound;  // Of the mean cost.
};

// Only points that are in Hilbert order can be grouped.
template <typename Team, typename State>
POINTOPS_INLINE Outcome solve_by_levels(Team& team, const State& finest, bool is_ordered,
                                        double cost_offset, double tolerance) {
  const auto at_level = [&](int level) {
    State state = finest;
    for (; level > 0; --level) state = state.coarser();
    return state;
  };
  const auto has_coarser = [](const State& state) {
    return state.size / kGroupSize >= kMinCoarseSize;
  };

  int coarsest = 0;
  if (is_ordered && has_coarser(finest) && !are_twins(team, finest)) {
    for (; has_coarser(at_level(coarsest)); ++coarsest) coarsen(team, at_level(coarsest));
  }
  double spread = 0;
  for (int level = coarsest;; --level) {
    const State state = at_level(level);
    if (level == coarsest) {
      start_cold(team, state);
    } else {
      start_warm(team, state, spread);
    }
    EpsilonScaling<Team, State> scaling(team, state, {level < coarsest, level > 0}, cost_offset,
                                        tolerance);
    const bool succeeded = scaling.run();
    if (coarsest == 0 || (succeeded && level == 0)) return {succeeded, scaling.lower_bound()};
    spread = scaling.spread();
    // Groups that span tight clusters give misleading prices. The finest level then starts alone.
    if (!succeeded) {
      coarsest = 0;
      level = 1;  // The loop's step makes it 0.
    }
  }
}

}  // namespace pointops::auction
