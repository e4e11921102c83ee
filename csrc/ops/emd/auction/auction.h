// The auction algorithm for the assignment problem, with epsilon scaling. D. P. Bertsekas, "The
// auction algorithm: a distributed relaxation method for the assignment problem" (1988).
//
// The points of one cloud are bidders, and those of the other are objects. Each object has a price.
//
//   reduced cost   of an object for a bidder: the cost between them plus the object's price
//   slack          of an assigned bidder: its object's reduced cost minus its least reduced cost
//
// An unassigned bidder takes the object of least reduced cost, evicts its owner, and raises its
// price until it is worse by epsilon than the second best. Prices only rise, which can only lower
// the slack of those who keep their objects. So the invariant, epsilon-complementary slackness, is:
//
//   no assigned bidder has more slack than epsilon.
//
// The prices are the dual variables of the assignment problem. Any prices give a lower bound on the
// cost of every matching, and a complete matching exceeds that bound by exactly the sum of its
// slacks: the duality gap. So its mean cost is within epsilon of the optimum.
//
// A small epsilon makes prices rise slowly. Epsilon scaling therefore runs phases with a shrinking
// epsilon, each from the prices of the one before, until the measured gap is within the tolerance.
// The bound holds even where rounding or the work limit breaks the invariant.
//
//   duality_gap.h        measures the bound and the gap
//   bidding.h            rounds of simultaneous bids
//   augmenting_paths.h   assigns the last few bidders, for whom bidding is slow
//   epsilon_scaling.h    the main loop, which calls those three
//   multiscale.h         runs that loop on coarser clouds first, for good starting prices
//
// This file holds what they share.
#pragma once

#include "ops/emd/auction/argmax_keys.h"
#include "ops/emd/auction/state.h"

namespace pointops::auction {

// One pair's auction. Every thread of the team has its own equal copy of this struct, and all take
// the same branches. assignment.h describes the team.
template <typename Team, typename State>
struct Auction {
  using R = typename State::Real;

  static constexpr R kRoundoff = std::numeric_limits<R>::epsilon();

  static constexpr int kBarrierCost = 32;  // In bids.

  Team& team;
  State state;
  const ArgmaxKeys keys;
  R epsilon = 0;
  int unassigned_count = 0;  // The length of `state.unassigned`.
  int64_t work = 0;          // Bids and scans so far, plus kBarrierCost for each round.
  int64_t max_work = 0;
  int64_t work_at_update = 0;  // When the leaves' least prices were last updated.

  POINTOPS_INLINE Auction(Team& team, const State& state)
      : team(team), state(state), keys(state.size) {}

  POINTOPS_INLINE void allow_work(int per_point) {
    max_work = int64_t{per_point} * (state.size + 1024);
  }
  POINTOPS_INLINE bool may_work() const { return work < max_work; }

  POINTOPS_INLINE void update_min_prices() {
    team.for_each(state.leaves(), [&](int leaf) { state.update_min_price(leaf); });
    work_at_update = work;
  }

  // Gives the first `count` bidders of `state.stale` new candidates.
  POINTOPS_INLINE void scan_stale(int count) {
    // Updating the leaves reads every price, so it waits until there has been some work.
    if (work + count - work_at_update >= state.size / 2) update_min_prices();
    team.scan(state, state.stale, count);
    work += count;
  }

  // Sets `state.min_reduced_cost` for the listed bidders, or for all if the list is null.
  POINTOPS_INLINE void find_min_reduced_costs(const int* bidders, int count) {
    const int stale_count =
        team.for_each_choice(state, bidders, count, [&](int bidder, Choice<R> choice) {
          state.min_reduced_cost(bidder) = choice.reduced_cost;
          // A bidder that will soon be stale also scans now, since one long list is the cheapest.
          if (choice.second_best > state.floors[bidder]) state.stale[team.count()] = bidder;
        });
    if (stale_count > 0) scan_stale(stale_count);
  }
};

}  // namespace pointops::auction
