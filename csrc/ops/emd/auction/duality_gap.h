// The certificate: a lower bound on the cost of every matching, from the auction's prices.
//
// Let u[i] be the least of cost(i, j) + price[j] over all objects j. Then cost(i, j) is at least
// u[i] - price[j] for every i and j, which makes u and the prices a feasible dual solution. A
// matching uses each i and each j once, so it costs at least sum(u) - sum(price). This is weak
// duality, and it asks nothing of the prices.
//
// Bidder i's slack is the amount by which its own object exceeds that inequality. So the slacks of
// a complete matching add up to its cost minus the bound: the duality gap.
#pragma once

#include "ops/emd/auction/auction.h"

namespace pointops::auction {

// Each is a mean over the bidders.
struct DualityGap {
  double min_reduced_cost;
  double lower_bound;
  double gap;   // The mean slack, with zero for unassigned bidders.
  double cost;  // Of the matching. Meaningful only if every bidder is assigned.
};

template <typename Team, typename State>
POINTOPS_INLINE double mean_cost(Auction<Team, State>& auction) {
  const State& state = auction.state;
  return auction.team.sum(state.size, [&](int i) { return state.cost(i, state.assignment[i]); }) /
         state.size;
}

// The geometric mean of the distance from a bidder's best candidate to its floor, which outliers
// hardly move. It is the scale of costs between neighbours. Bidders with nothing but ties are left
// out.
template <typename Team, typename State>
POINTOPS_INLINE double typical_spread(Auction<Team, State>& auction) {
  const State& state = auction.state;
  const auto spread = [&](int i) { return state.floors[i] - state.min_reduced_cost(i); };
  const auto counts = [&](int i) { return spread(i) > 0 && std::isfinite(spread(i)); };
  const double count = auction.team.sum(state.size, counts);
  const double exponents =
      auction.team.sum(state.size, [&](int i) { return counts(i) ? std::ilogb(spread(i)) : 0; });
  return count > 0 ? std::exp2(exponents / count + 0.5) : 0;
}

// Leaves every `state.min_reduced_cost` up to date.
template <typename Team, typename State>
POINTOPS_INLINE DualityGap measure_gap(Auction<Team, State>& auction) {
  using R = typename State::Real;
  Team& team = auction.team;
  const State& state = auction.state;
  const int size = state.size;

  auction.find_min_reduced_costs(nullptr, size);
  const double least = team.sum(size, [&](int i) { return state.min_reduced_cost(i); }) / size;
  const double price = team.sum(size, [&](int i) { return state.price(i); }) / size;
  const double slack =
      team.sum(size, [&](int i) { return state.is_assigned(i) ? state.slack(i) : 0; }) / size;
  const double cost = mean_cost(auction);

  // Reduced costs are rounded to R, and tiny squares underflow. Both weaken the bound.
  const double underflow = double{std::numeric_limits<R>::denorm_min()} * state.dims;
  const double error =
      auction.kRoundoff * least + (state.squared ? underflow : std::sqrt(underflow));
  const double lower_bound = larger(least - price - error, 0.0);
  // A matching that costs nothing is optimal whatever the rounding.
  const double gap = slack > 0 || cost > 0 ? slack + error : 0;
  return {least, lower_bound, gap, cost};
}

}  // namespace pointops::auction
