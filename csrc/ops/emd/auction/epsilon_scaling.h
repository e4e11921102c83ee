// The auction's main loop. A phase measures the duality gap and stops if it is small enough.
// Otherwise it shrinks epsilon, unassigns the bidders that now break the invariant, and assigns
// them again. Prices and all other assignments carry over.
//
// The last few bidders of a phase would take most of its time, so they stay unassigned until the
// gap of the others is small enough. A final phase then assigns them at the same epsilon.
#pragma once

#include "ops/emd/auction/augmenting_paths.h"
#include "ops/emd/auction/bidding.h"
#include "ops/emd/auction/duality_gap.h"

namespace pointops::auction {

template <typename Team, typename State>
class EpsilonScaling {
  using R = typename State::Real;

  static constexpr int kMaxPhases = 300;
  // Limits on the work for each point. Plain pairs need up to 13 in the first phase and 90 in all,
  // and tight clusters ten times that.
  static constexpr int kMaxFirstWork = 18;
  static constexpr int kMaxWork = 512;
  static constexpr int kRoundsBeforeDoubling = 64;
  static constexpr int kRoundsBeforeAugmenting = 512;
  static constexpr int kFewBidders = 16;

 public:
  // `cost_offset` is a constant that was taken out of every matching's mean cost (see pair.h). The
  // tolerance is relative to the bound with that put back.
  POINTOPS_INLINE EpsilonScaling(Team& team, const State& state, double cost_offset,
                                 double tolerance)
      : auction_(team, state),
        cost_offset_(cost_offset),
        tolerance_(tolerance * 0.98) {}  // Leaves room for rounding the results.

  POINTOPS_INLINE double lower_bound() const { return lower_bound_; }  // Of the mean cost.

  // Returns whether it leaves a permutation in `state.assignment`.
  POINTOPS_INLINE bool run() {
    // The first matching pairs the points in Hilbert order. Its cost caps epsilon.
    team().for_each(state().size, [&](int i) {
      state().assignment[i] = state().owners[i] = i;
      state().winners[i] = 0;
    });
    team().for_each(state().leaves, [&](int leaf) { state().fit_leaf(leaf); });

    auction_.allow_work(kMaxFirstWork);
    bool first_phase = true;
    double initial_cost = 0;  // Of the matching before the first phase.
    for (int phase = 0; phase < kMaxPhases && auction_.may_work(); ++phase) {
      const DualityGap measured = measure_gap(auction_);
      lower_bound_ = larger(lower_bound_, cost_offset_ + measured.lower_bound);
      const double allowed_gap = tolerance_ * lower_bound_;
      if (auction_.unassigned_count == 0 && measured.gap <= allowed_gap) break;
      // The bound can jump, if a bidder that was left unassigned accounts for most of the cost.
      // Epsilon is then far smaller than it needs to be.
      if (auction_.epsilon < allowed_gap / 8) set_epsilon(allowed_gap / 2);

      const bool at_precision_limit =
          !first_phase && auction_.epsilon < 4 * auction_.kRoundoff * measured.min_reduced_cost;
      if (at_precision_limit && auction_.unassigned_count == 0) {
        // Prices are so high that epsilon is lost in their rounding. Restarting from zero prices
        // helps only if the matching is far cheaper now, and so caps epsilon far lower.
        if (measured.cost > initial_cost / 1024) break;
        team().for_each(state().size, [&](int object) { state().price(object) = 0; });
        first_phase = true;
        continue;
      }
      const bool is_final_phase = auction_.unassigned_count > 0 &&
                                  (measured.gap <= 0.9 * allowed_gap || at_precision_limit);
      if (first_phase) {
        initial_cost = measured.cost;
        start_first_phase(measured);
      } else if (!is_final_phase) {
        // The gap is about proportional to epsilon. Aim a little below the allowed gap, but shrink
        // by no more than a factor of four.
        set_epsilon(auction_.epsilon *
                    larger(0.25, 0.7 * smaller(allowed_gap / measured.gap, 1.0)));
        unassign_violators();
      }
      const double max_epsilon = first_phase ? initial_cost : 0;  // 0 forbids doubling it.
      assign_until(is_final_phase ? 0 : smaller(kFewBidders, state().size / 32), max_epsilon);
      first_phase = false;
      if (auction_.may_work()) auction_.allow_work(kMaxWork);
    }
    return auction_.unassigned_count == 0;
  }

 private:
  POINTOPS_INLINE Team& team() const { return auction_.team; }
  POINTOPS_INLINE const State& state() const { return auction_.state; }

  // Keeps four significant bits. Epsilon comes from sums whose last bits depend on the size of the
  // team, and those should seldom change the course of the auction.
  POINTOPS_INLINE void set_epsilon(double value) {
    int exponent = 0;
    const double fraction = std::frexp(value, &exponent);
    auction_.epsilon = larger(static_cast<R>(std::ldexp(std::floor(fraction * 16) / 16, exponent)),
                              std::numeric_limits<R>::min());
  }

  // Unassigns everyone. The usual large first epsilon would drive prices so high that they lose
  // precision. So it starts small, and doubles while the first phase stalls. At zero prices, the
  // least reduced cost is the cost to the nearest neighbour.
  POINTOPS_INLINE void start_first_phase(DualityGap measured) {
    set_epsilon(measured.min_reduced_cost > 0 ? measured.min_reduced_cost * 8
                                              : measured.cost * 0x1p-30);
    auction_.unassigned_count = team().for_each(state().size, [&](int i) {
      state().owners[i] = kNoOwner;
      state().unassigned[team().count()] = i;
    });
  }

  // Restores the invariant after epsilon has shrunk. It takes two steps because the test reads the
  // owners that the second one writes.
  POINTOPS_INLINE void unassign_violators() {
    int* const list_end = state().unassigned + auction_.unassigned_count;
    team().for_each(state().size, [&](int i) {
      state().temporary[i] = state().is_assigned(i) && state().slack(i) > auction_.epsilon;
    });
    auction_.unassigned_count += team().for_each(state().size, [&](int i) {
      if (!state().temporary[i]) return;
      state().owners[state().assignment[i]] = kNoOwner;
      list_end[team().count()] = i;
    });
  }

  // Goes on until at most `max_unassigned` bidders are left. Bidding stalls in a price war, where
  // bidders contest too few objects in steps of epsilon. Epsilon then doubles if it is below
  // `max_epsilon`. Otherwise augmenting paths take over, as they do for the last few bidders.
  POINTOPS_INLINE void assign_until(int max_unassigned, double max_epsilon) {
    search_radius_ = auction_.epsilon * 16;
    while (auction_.unassigned_count > max_unassigned && auction_.may_work()) {
      const bool may_double = auction_.epsilon < max_epsilon;
      const int left_by_bidding = may_double ? max_unassigned : larger(max_unassigned, kFewBidders);
      bid_until(auction_, left_by_bidding,
                may_double ? kRoundsBeforeDoubling : kRoundsBeforeAugmenting);
      if (auction_.unassigned_count <= max_unassigned || !auction_.may_work()) return;
      if (may_double) {
        set_epsilon(auction_.epsilon * 2.0);
      } else {
        augment(auction_, search_radius_);
      }
    }
  }

  Auction<Team, State> auction_;
  const double cost_offset_;
  const double tolerance_;
  double lower_bound_ = 0;  // The best of all phases.
  R search_radius_ = 0;     // Of augmenting paths.
};

}  // namespace pointops::auction
