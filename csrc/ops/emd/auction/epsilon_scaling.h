// The auction's main loop. A phase measures the duality gap and stops if it is small enough.
// Otherwise it shrinks epsilon, unassigns the bidders that now break the invariant, and assigns
// them again. Prices and all other assignments carry over.
//
// The last few bidders of a phase would take most of its time, so they stay unassigned until the
// gap of the others is small enough. A final phase then assigns them at the same epsilon, until the
// tolerance can pay for matching the rest blindly.
#pragma once

#include "ops/emd/auction/augmenting_paths.h"
#include "ops/emd/auction/bidding.h"
#include "ops/emd/auction/duality_gap.h"

namespace pointops::auction {

// One level of multiscale.h.
struct Level {
  bool is_warm;    // Whether it starts from a coarser level's prices, rather than from zero.
  bool is_coarse;  // Whether only its prices are wanted, for a finer level.
};

template <typename Team, typename State>
class EpsilonScaling {
  using R = typename State::Real;

  static constexpr int kMaxPhases = 300;
  // Limits on the work for each point: in the first phase, and in all. Tight clusters need ten
  // times as much as plain pairs, and are better left to the transport solver.
  static constexpr int kMaxFirstColdWork = 12;
  static constexpr int kMaxFirstWarmWork = 32;
  static constexpr int kMaxCoarseWork = 48;
  static constexpr int kMaxWork = 384;
  static constexpr int kRoundsBeforeDoubling = 64;
  static constexpr int kFewBidders = 16;

 public:
  // `cost_offset` is a constant that was taken out of every matching's mean cost (see pair.h). The
  // tolerance is relative to the bound with that put back.
  POINTOPS_INLINE EpsilonScaling(Team& team, const State& state, Level level, double cost_offset,
                                 double tolerance)
      : auction_(team, state),
        level_(level),
        cost_offset_(cost_offset),
        tolerance_(tolerance * 0.98) {}  // Leaves room for rounding the results.

  POINTOPS_INLINE double lower_bound() const { return lower_bound_; }  // Of the mean cost.
  POINTOPS_INLINE double spread() const { return spread_; }            // See `typical_spread`.

  // Starts from the state's prices and candidates, and returns whether it succeeded. If so, it
  // leaves a permutation in `state.assignment` or, on a coarse level, a valid `min_reduced_cost`.
  POINTOPS_INLINE bool run() {
    auction_.unassigned_count = team().for_each(state().size, [&](int i) {
      state().winners[i] = 0;
      if (!state().is_assigned(i)) state().unassigned[team().count()] = i;
    });
    team().for_each(state().leaves(), [&](int leaf) { state().fit_leaf(leaf); });

    auction_.allow_work(level_.is_warm ? kMaxFirstWarmWork : kMaxFirstColdWork);
    bool first_phase = true;
    double initial_cost = 0;  // Of the matching before the first phase.
    for (int phase = 0; phase < kMaxPhases && auction_.may_work(); ++phase) {
      const DualityGap measured = measure_gap(auction_);
      lower_bound_ = larger(lower_bound_, cost_offset_ + measured.lower_bound);
      const double allowed_gap = tolerance_ * lower_bound_;
      if (auction_.unassigned_count == 0 && measured.gap <= allowed_gap) return true;
      if (first_phase) spread_ = typical_spread(auction_);
      // A finer level gains nothing from prices that are more exact than its points' spacing.
      const double wanted_gap =
          level_.is_coarse ? larger(2 * allowed_gap, spread_ * 0.05) : allowed_gap;
      if (level_.is_coarse && !first_phase && measured.gap <= wanted_gap) return true;
      // The bound can jump, if a bidder that was left unassigned accounts for most of the cost.
      // Epsilon is then far smaller than it needs to be.
      if (auction_.epsilon < allowed_gap / 8) set_epsilon(allowed_gap / 2);

      const bool at_precision_limit =
          !first_phase && auction_.epsilon < 4 * auction_.kRoundoff * measured.min_reduced_cost;
      if (at_precision_limit && (level_.is_warm || level_.is_coarse)) return false;
      if (at_precision_limit && auction_.unassigned_count == 0) {
        // Prices are so high that epsilon is lost in their rounding. Restarting from zero prices
        // helps only if the matching is far cheaper now, and so caps epsilon far lower.
        if (measured.cost > initial_cost / 1024) break;
        reset_prices();
        first_phase = true;
        continue;
      }
      const bool is_final_phase = auction_.unassigned_count > 0 &&
                                  (measured.gap <= 0.9 * allowed_gap || at_precision_limit);
      if (first_phase && level_.is_warm) {
        // Warm prices are off by about the costs between neighbours.
        set_epsilon(larger(spread_ * 0.5, wanted_gap * 0.9));
        if (!is_final_phase) unassign_violators();
      } else if (first_phase) {
        initial_cost = measured.cost;
        start_from_zero_prices(measured);
      } else if (!is_final_phase) {
        shrink_epsilon(wanted_gap / measured.gap);
        unassign_violators();
      }
      if (assign(is_final_phase, first_phase ? initial_cost : 0)) return true;
      first_phase = false;
      if (auction_.may_work()) auction_.allow_work(level_.is_coarse ? kMaxCoarseWork : kMaxWork);
    }
    return auction_.unassigned_count == 0 && !level_.is_coarse;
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

  // The gap is about proportional to epsilon. This aims below `gap_ratio` times the present gap, in
  // steps of at most a factor of five, and makes the last two equal.
  POINTOPS_INLINE void shrink_epsilon(double gap_ratio) {
    constexpr double kLeastFactor = 0.2;
    const double factor = 0.62 * smaller(gap_ratio, 1.0);
    set_epsilon(auction_.epsilon *
                (factor >= kLeastFactor ? factor : larger(std::sqrt(factor), kLeastFactor)));
  }

  POINTOPS_INLINE void reset_prices() {
    team().for_each(state().size, [&](int i) {
      state().price(i) = 0;
      state().floors[i] = -kInfinity<R>;
    });
    auction_.update_min_prices();
  }

  // Unassigns everyone. The usual large first epsilon would drive prices so high that they lose
  // precision. So it starts small, and doubles while the first phase stalls. At zero prices, the
  // least reduced cost is the cost to the nearest neighbour.
  POINTOPS_INLINE void start_from_zero_prices(DualityGap measured) {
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

  // Assigns all bidders in the final phase, and nearly all in the others. Returns whether it has
  // found a permutation that the bound already proves.
  //
  // Bidding stalls in a price war, where bidders contest too few objects in steps of epsilon.
  // Epsilon then doubles if it is below `max_epsilon`. Otherwise augmenting paths take over, as
  // they do for the last few bidders.
  POINTOPS_INLINE bool assign(bool is_final_phase, double max_epsilon) {
    // A bidder that a coarse level leaves out becomes four on the next.
    const int few = smaller(level_.is_coarse ? 2 : kFewBidders, state().size / 32);
    const int max_unassigned = is_final_phase ? 0 : few;
    const int left_by_bidding = level_.is_coarse ? kFewBidders : Team::kBiddersForPaths;
    R search_radius = larger(8 * auction_.epsilon, static_cast<R>(spread_));
    bool is_stuck = false;
    for (int failures = 0; auction_.may_work();) {
      if (is_final_phase && can_finish_blindly()) return true;
      // Where many objects are nearly as good, bidders share their candidates, and paths stay
      // within a small set. Bidding breaks that up.
      const bool may_double = auction_.epsilon < max_epsilon;
      bid_until(auction_, may_double || is_stuck ? max_unassigned : left_by_bidding,
                may_double ? kRoundsBeforeDoubling : Team::kRoundsBeforePaths);
      if (auction_.unassigned_count <= max_unassigned || !auction_.may_work()) break;
      is_stuck = false;
      if (may_double) {
        set_epsilon(auction_.epsilon * 2.0);
        search_radius = larger(search_radius, 8 * auction_.epsilon);
      } else if (!augment(auction_, search_radius)) {
        search_radius *= 4;
        is_stuck = ++failures >= 2;
        // Only the final phase must reach its aim.
        if (failures >= 3 && !is_final_phase && auction_.unassigned_count <= left_by_bidding) break;
      }
    }
    return false;
  }

  // Points the unassigned bidders at the unowned objects, in Hilbert order, and returns whether the
  // bound proves the matching that this would complete.
  POINTOPS_INLINE bool can_finish_blindly() {
    const int count = auction_.unassigned_count;
    if (count > 2 * kFewBidders) return false;
    const auto rank_in = [&](const int* list, int item) {
      int rank = 0;
      for (int i = 0; i < count; ++i) rank += list[i] < item;
      return rank;
    };
    int* const unowned = state().stale;
    int* const sorted = state().temporary;
    team().for_each_where(
        state().size, [&](int object) { return state().owners[object] == kNoOwner; },
        [&](int object) { unowned[team().count()] = object; });
    team().for_each(count, [&](int i) { sorted[rank_in(unowned, unowned[i])] = unowned[i]; });
    team().for_each(count, [&](int i) {
      const int bidder = state().unassigned[i];
      state().assignment[bidder] = sorted[rank_in(state().unassigned, bidder)];
    });
    return cost_offset_ + mean_cost(auction_) <= (1 + tolerance_) * lower_bound_;
  }

  Auction<Team, State> auction_;
  const Level level_;
  const double cost_offset_;
  const double tolerance_;
  double lower_bound_ = 0;  // The best of all phases.
  double spread_ = 0;
};

}  // namespace pointops::auction
