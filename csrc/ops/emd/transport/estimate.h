// An estimate of the duality gap from the cells, which is far cheaper than certificate.h's proof.
//
// The gap between a plan's cost and the lower bound has three parts:
//
//   slack          of the flows between cells, which are only optimal to within epsilon
//   quantisation   from taking a cell for its centre of mass
//   remainder      of the last mass, which is matched blindly since routing it takes longest
#pragma once

#include "ops/emd/transport/plan.h"

namespace pointops::transport {

// Each number is a mean over the mass.
struct Estimate {
  double between_cells;  // The cost between the cells' centres, as if the remainder were routed.
  double slack, quantisation, remainder;
  double rounding;  // An epsilon this small is lost in the rounding of the potentials.
  bool is_free;     // Whether the plan costs nothing.

  POINTOPS_INLINE double cost() const { return between_cells + quantisation / 2; }
};

// The mean over all the mass of `term(source, sink)`, which counts only for these flows.
template <typename Team, typename Term>
POINTOPS_INLINE double mean_over_flows(Team& team, const Network& network, Range flows, Term term) {
  return team.sum(flows.end - flows.begin, [&](int i) {
    const Flow flow = network.flows[flows.begin + i];
    return flow.mass == 0 ? 0 : static_cast<double>(flow.mass) * term(flow.source, flow.sink);
  }) / network.total_mass();
}

template <typename Team>
POINTOPS_NOINLINE double mean_reduced_cost(Team& team, const Network& network, Range flows) {
  return mean_over_flows(team, network, flows,
                         [&](int i, int j) { return network.reduced_cost(i, j); });
}

template <typename Team>
POINTOPS_NOINLINE Estimate estimate(Team& team, const Network& network, const Plan<Team>& plan) {
  const Range all{0, plan.flows()};
  const double slack = mean_reduced_cost(team, network, {0, network.flow_count});
  const double remainder = mean_reduced_cost(team, network, {network.flow_count, all.end});
  const double whole =
      mean_over_flows(team, network, all, [&](int i, int j) { return network.cost(i, j); });
  const double magnitude = mean_over_flows(team, network, all, [&](int i, int j) {
    return std::abs(network.cells(kSources).potential(i)) +
           std::abs(network.cells(kSinks).potential(j));
  });

  const double cost = larger(whole - remainder, 0.0);
  const double variance = network.clouds[kSources].variance + network.clouds[kSinks].variance;
  const double quantisation =
      network.squared ? variance : std::hypot(cost, std::sqrt(variance)) - cost;
  return {cost, slack, quantisation, remainder, magnitude * 0x1p-46, whole == 0 && variance == 0};
}

}  // namespace pointops::transport
