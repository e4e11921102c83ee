// The main loop: epsilon scaling, from coarse cells to fine ones. Compare B. Schmitzer, "A sparse
// multiscale algorithm for dense optimal transport" (2016).
//
// Potentials f and g are feasible if f[i] + g[j] <= cost(i, j) for all points. By weak duality no
// plan then costs less than their weighted sum, the lower bound. The gap between a plan's cost and
// that bound has three parts here:
//
//   slack          of the flows between cells, which are only optimal to within epsilon
//   quantisation   from taking a cell for its centre of mass
//   remainder      of the last mass, which is matched blindly since routing it takes longest
//
// A phase fixes epsilon, splits cells until the quantisation is about as large, and solves the flow
// from the potentials of the phase before. The gap is estimated on the cells, which is cheap. Only
// when it looks small enough are the plan and the potentials worked out for the points, and the
// true gap measured. So the proof never rests on the search, and clouds that lie far apart compared
// with their spacing are solved on a few thousand cells.
#pragma once

#include "ops/emd/transport/plan.h"
#include "ops/emd/transport/push_relabel.h"

namespace pointops::transport {

// `Results` has `write_plan(plan)` and `write_potentials()`, which are called for each better one.
template <typename Team, typename Results>
class Multiscale {
  static constexpr int kMaxGraphs = 1000;  // The limit on work.
  static constexpr int kMaxGraphsPerPhase = 40;
  static constexpr double kMaxShrink = 4;

 public:
  double cost = kInfinity<double>;
  double lower_bound = 0;  // Zero potentials prove this much.

  POINTOPS_INLINE Multiscale(Team& team, Network& network, const Results& results, double tolerance)
      : team_(team),
        network_(network),
        results_(results),
        tolerance_(tolerance * 0.98),  // Leaves room for rounding the results.
        total_(static_cast<double>(sources().mass_before[sources().points.size])) {}

  POINTOPS_NOINLINE void run() {
    start();
    double calibration = 1;  // The true gap over its estimate.
    bool has_restarted = false;
    for (int graphs = 1, in_phase = 1;; ++graphs, ++in_phase) {
      solve_graph();
      const Plan<Team> plan(team_, network_);
      const Estimate found = estimate(plan);
      const double allowed = found.cost * tolerance_ / (1 + tolerance_);
      double gap = calibration * (found.slack + found.quantisation);
      const bool ends_phase = (plan.remainder() <= tolerated_ && found.slack <= 2 * epsilon_) ||
                              in_phase == kMaxGraphsPerPhase;
      const bool at_precision_limit = ends_phase && epsilon_ <= found.rounding;
      const bool gives_up = graphs == kMaxGraphs || (at_precision_limit && has_restarted);

      if (gap + found.remainder <= allowed || found.is_free || gives_up) {
        const double measured = certify(plan) - found.remainder;
        if (cost <= (1 + tolerance_) * lower_bound || gives_up) return;
        if (gap > 0) calibration *= larger(measured / gap, 1.0);
        gap = larger(gap, measured);
      }
      if (!ends_phase) continue;
      in_phase = 0;
      if (gap <= 0.85 * allowed && found.remainder > allowed - gap) {
        const double share = smaller((allowed - gap) / found.remainder, 1.0) / 2;
        tolerated_ = static_cast<Mass>(share * static_cast<double>(plan.remainder()));
      } else if (at_precision_limit) {
        // Early phases leave potentials as large as the costs between distant clusters. If no mass
        // moves between those, smaller potentials will do.
        has_restarted = true;
        restart(larger(found.cost, gap));
      } else {
        shrink(is_nearly_points() ? 0.8 * calibration * found.slack : gap, allowed);
      }
    }
  }

 private:
  // Each number is a mean over the mass.
  struct Estimate {
    double cost;
    double slack, quantisation, remainder;  // The parts of the gap.
    double rounding;                        // An epsilon that is lost in the potentials' rounding.
    bool is_free;                           // Whether the plan costs nothing.
  };

  POINTOPS_INLINE Cloud& sources() const { return network_.clouds[kSources]; }
  POINTOPS_INLINE Cloud& sinks() const { return network_.clouds[kSinks]; }

  POINTOPS_INLINE void start() {
    for (Cloud& cloud : network_.clouds) cloud.refine(team_, kInfinity<double>);
    const double variance = larger(sources().variance, sinks().variance);
    blind_cost_ = 4 * (network_.squared ? variance : std::sqrt(variance));
    typical_cost_ = network_.cost(0, 0);
    team_.for_each(1, [&](int /*only*/) {
      sources().cells.potential(0) = typical_cost_;
      sinks().cells.potential(0) = 0;
    });
    start_phase(blind_cost_ / 8, 0);
  }

  POINTOPS_INLINE void restart(double epsilon) {
    team_.for_each(sinks().cells.size, [&](int sink) { sinks().cells.potential(sink) = 0; });
    network_.flow_count = 0;
    network_.find_candidates(team_, kSources, epsilon);
    start_phase(epsilon, 0);
  }

  // Whether the last phase may as well work on the points. It then has no quantisation.
  POINTOPS_NOINLINE bool is_nearly_points() const {
    int64_t distinct = 0;
    for (const Cloud& cloud : network_.clouds) {
      distinct += team_.sum(cloud.points.size, [&](int i) { return int{cloud.diagonals[i] > 0}; });
    }
    return sources().cells.size + sinks().cells.size > 0.6 * static_cast<double>(distinct);
  }

  // The gap is about proportional to epsilon. This aims below the allowed gap, in equal steps.
  POINTOPS_INLINE void shrink(double gap, double allowed) {
    const double factor = allowed > 0 ? larger(1.2, smaller(gap / (0.6 * allowed), 1e300)) : 1e300;
    const double steps = std::ceil(std::log(factor) / std::log(kMaxShrink));
    start_phase(epsilon_ * std::pow(factor, -1 / steps), steps == 1 ? 0.15 * allowed : 0);
  }

  // `remainder_gap` is what the remainder may add to the gap, or 0 if more phases are to come.
  POINTOPS_NOINLINE void start_phase(double epsilon, double remainder_gap) {
    epsilon_ = larger(epsilon, kMinEpsilon);
    double variance = epsilon_ * (network_.squared ? 1 : epsilon_ + 2 * typical_cost_) / 2;
    if (remainder_gap > 0 && is_nearly_points()) variance = 0;
    const bool has_new_sinks = sinks().refine(team_, variance);
    if (has_new_sinks) {
      c_transform(team_, sinks().cells, 0, sinks().cells.size, sources().cells, network_.squared);
    }
    if (sources().refine(team_, variance) || has_new_sinks || network_.graph.nodes == 0) {
      network_.flow_count = 0;
      is_connected_ = true;
      network_.find_candidates(team_, kSources, epsilon_);
    }

    tolerated_ = static_cast<Mass>(share_to_leave(remainder_gap) * total_);
  }

  // Routing the last of the mass takes most of a phase, so a phase leaves some. Leaving too much
  // only defers long paths to a smaller epsilon, where they take far longer.
  POINTOPS_INLINE double share_to_leave(double remainder_gap) const {
    constexpr int kFewCells = 256;
    constexpr double kMaxShare = 0.05;
    const int cells = sources().cells.size + sinks().cells.size;
    // Even a little mass can reveal that distant clusters must exchange some.
    if (cells <= kFewCells) return 0;
    if (remainder_gap > 0) return smaller(remainder_gap / blind_cost_, kMaxShare);
    // While epsilon is large, the next split upsets about this much by chance anyway.
    const double by_chance = epsilon_ > typical_cost_ / 128 ? 0.3 / std::sqrt(1.0 * cells) : 0;
    return smaller(larger(epsilon_ / 4 / blind_cost_, by_chance), kMaxShare);
  }

  // Needs the sources' candidates, and leaves new ones.
  POINTOPS_INLINE void solve_graph() {
    if (!is_connected_) network_.link_unreached(team_);
    network_.find_candidates(team_, kSinks, epsilon_);
    network_.build_graph(team_, epsilon_);
    is_connected_ = push_relabel(team_, network_.graph, tolerated_, network_.flow_count > 0);
    network_.read_graph(team_, epsilon_);
    network_.find_candidates(team_, kSources, epsilon_);
  }

  POINTOPS_NOINLINE Estimate estimate(const Plan<Team>& plan) {
    const auto mean = [&](int begin, int end, auto term) {
      return team_.sum(end - begin, [&](int i) {
        const Flow flow = network_.flows[begin + i];
        return flow.mass == 0 ? 0 : static_cast<double>(flow.mass) * term(flow.source, flow.sink);
      }) / total_;
    };
    const auto reduced_cost = [&](int i, int j) { return network_.reduced_cost(i, j); };
    const double slack = mean(0, network_.flow_count, reduced_cost);
    const double remainder = mean(network_.flow_count, plan.flows(), reduced_cost);
    const double whole = mean(0, plan.flows(), [&](int i, int j) { return network_.cost(i, j); });
    const double magnitude = mean(0, plan.flows(), [&](int i, int j) {
      return std::abs(sources().cells.potential(i)) + std::abs(sinks().cells.potential(j));
    });

    typical_cost_ = larger(whole - remainder, 0.0);
    const double variance = sources().variance + sinks().variance;
    const double quantisation =
        network_.squared ? variance
                         : std::hypot(typical_cost_, std::sqrt(variance)) - typical_cost_;
    return {typical_cost_ + quantisation / 2,
            slack,
            quantisation,
            remainder,
            larger(magnitude * 0x1p-46, kMinEpsilon),
            whole == 0 && variance == 0};
  }

  // Works out the plan and the potentials for the points, keeps them if they are the best so far,
  // and returns their gap.
  POINTOPS_NOINLINE double certify(const Plan<Team>& plan) {
    const Sites& x = sources().points;
    const Sites& y = sinks().points;
    plan.assign_intervals();
    const double primal = team_.sum(plan.flows(), [&](int flow) {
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
    }) / total_;
    if (primal < cost) {
      cost = primal;
      results_.write_plan(plan);
    }
    if (cost == 0) return 0;

    c_transform(team_, y, 0, y.size, sources().cells, network_.squared);
    c_transform(team_, x, 0, sources().length, y, network_.squared);
    Sites all = x;  // Points of no mass need feasible potentials too.
    all.size = sources().length;
    c_transform(team_, y, 0, sinks().length, all, network_.squared);
    const double dual = results_.weighted_potentials();
    if (dual > lower_bound) {
      lower_bound = dual;
      results_.write_potentials();
    }
    return primal - dual;
  }

  static constexpr double kMinEpsilon = 0x1p-1000;

  Team& team_;
  Network& network_;
  const Results& results_;
  const double tolerance_;
  const double total_;       // The mass of either cloud.
  double blind_cost_ = 0;    // About the reduced cost of two cells picked at random.
  double typical_cost_ = 0;  // The mean cost, as last estimated.
  double epsilon_ = 0;
  Mass tolerated_ = 0;  // The remainder at which the phase may end.
  bool is_connected_ = true;
};

}  // namespace pointops::transport
