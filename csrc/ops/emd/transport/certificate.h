// The best plan and the best lower bound so far, for the points rather than their cells.
//
// Potentials f and g are feasible if f[i] + g[j] <= cost(i, j) for all points. By weak duality no
// plan then costs less than their weighted sum, the lower bound. An exact search makes them
// feasible, so the proof holds whatever the solver did before.
#pragma once

#include "ops/emd/transport/plan.h"

namespace pointops::transport {

// `Results` has `write_plan(plan)` and `write_potentials()`, which are called for each better one.
template <typename Team, typename Results>
class Certificate {
 public:
  double cost = kInfinity<double>;
  double lower_bound = 0;  // Zero potentials prove this much.

  POINTOPS_INLINE Certificate(Team& team, const Network& network, const Results& results)
      : team_(team), network_(network), results_(results) {}

  POINTOPS_INLINE bool proves(double tolerance) const {
    return cost <= (1 + tolerance) * lower_bound;
  }

  // Works out the plan and the potentials for the points, keeps each if it is the best so far, and
  // returns their gap. The potentials are first shrunk by the share `damping`.
  POINTOPS_NOINLINE double update(const Plan<Team>& plan, double damping = 0) {
    const double primal = cost_of(plan);
    if (primal < cost) {
      cost = primal;
      results_.write_plan(plan);
    }
    if (cost == 0) return 0;

    const Cloud& sources = network_.clouds[kSources];
    const Cloud& sinks = network_.clouds[kSinks];
    const Sites& y = sinks.points;
    c_transform(team_, y, 0, y.size, sources.cells, network_.squared);
    if (damping > 0) team_.for_each(y.size, [&](int i) { y.potential(i) *= 1 - damping; });
    Sites x = sources.points;
    x.size = sources.length;  // Points of no mass need feasible potentials too.
    c_transform(team_, x, 0, x.size, y, network_.squared);
    c_transform(team_, y, 0, sinks.length, x, network_.squared);
    const double dual = results_.weighted_potentials();
    if (dual > lower_bound) {
      lower_bound = dual;
      results_.write_potentials();
    }
    return primal - dual;
  }

 private:
  POINTOPS_INLINE double cost_of(const Plan<Team>& plan) const {
    const Sites& x = network_.clouds[kSources].points;
    const Sites& y = network_.clouds[kSinks].points;
    plan.assign_intervals();
    return team_.sum(plan.flows(), [&](int flow) {
      // Kahan's summation, since a flow between duplicates has thousands of entries.
      double sum = 0;
      double lost = 0;
      plan.for_each_entry(flow, [&](int i, int j, Mass mass) {
        const double term =
            static_cast<double>(mass) * cost_between(x, i, y, j, network_.squared) + lost;
        const double before = sum;
        sum += term;
        lost = term - (sum - before);
      });
      return sum;
    }) / network_.total_mass();
  }

  Team& team_;
  const Network& network_;
  const Results& results_;
};

}  // namespace pointops::transport
