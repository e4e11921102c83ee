// The main loop: epsilon scaling, from coarse cells to fine ones. Compare B. Schmitzer, "A sparse
// multiscale algorithm for dense optimal transport" (2016).
//
// A phase fixes epsilon, splits cells until their quantisation error is about as large, and solves
// the flow from the potentials of the phase before. Only when the estimated gap (estimate.h) is
// small enough is the true one measured (certificate.h). So clouds that lie far apart compared with
// their spacing are solved on a few thousand cells.
//
// Most pairs are solved soonest if each phase leaves its last mass unrouted, and accepts whatever
// potentials a graph gives. That fails where the cost comes from a small share of the mass, as for
// a shape against itself less one point: epsilon shrinks while that mass is still unrouted, and
// long paths are very slow to find at a small epsilon. Such pairs are solved in careful mode, in
// which a phase routes all the mass, and a graph that lacked an arc is mended and solved again.
#pragma once

#include "ops/emd/transport/certificate.h"
#include "ops/emd/transport/estimate.h"
#include "ops/emd/transport/missing_arcs.h"
#include "ops/emd/transport/push_relabel.h"
#include "ops/emd/transport/twins.h"

namespace pointops::transport {

template <typename Team, typename Results>
class Multiscale {
  static constexpr int kMaxGraphs = 1000;  // The limit on work.
  static constexpr int kMaxGraphsPerPhase = 40;
  static constexpr double kMinEpsilon = 0x1p-1000;

 public:
  Certificate<Team, Results> best;

  POINTOPS_INLINE Multiscale(Team& team, Network& network, const Results& results, double tolerance)
      : best(team, network, results),
        team_(team),
        network_(network),
        tolerance_(tolerance * 0.98) {}  // Leaves room for rounding the results.

  // Masses that differ by no more than `negligible` in total count as equal.
  POINTOPS_INLINE void run(Mass negligible) {
    for (Cloud& cloud : network_.clouds) cloud.cut(team_, 0);
    distinct_points_ = cell_count();
    const Twins twins = find_twins(team_, network_, negligible);
    if (twins.are_plan) best.update(Plan<Team>(team_, network_));
    if (best.proves(tolerance_)) return;
    is_careful_ = twins.are_common;
    start();
    run_phases();
  }

 private:
  POINTOPS_INLINE Cloud& sources() const { return network_.clouds[kSources]; }
  POINTOPS_INLINE Cloud& sinks() const { return network_.clouds[kSinks]; }
  POINTOPS_INLINE int cell_count() const { return sources().cells.size + sinks().cells.size; }

  // Whether a phase may as well work on the points. It then has no quantisation.
  POINTOPS_INLINE bool is_nearly_points() const {
    return cell_count() > 0.6 * (distinct_points_ - 2);
  }

  POINTOPS_NOINLINE void run_phases() {
    double calibration = 1;  // The true gap over its estimate.
    bool has_restarted = false;
    for (int graphs = 1, in_phase = 1;; ++graphs, ++in_phase) {
      solve_graph();
      const Plan<Team> plan(team_, network_);
      const Estimate found = estimate(team_, network_, plan);
      typical_cost_ = found.between_cells;
      last_slack_ = found.slack;
      const double allowed = found.cost() * tolerance_ / (1 + tolerance_);
      double gap = calibration * (found.slack + found.quantisation);
      const bool has_stalled = in_phase == kMaxGraphsPerPhase;
      const bool ends_phase =
          (plan.remainder() <= tolerated_ && found.slack <= 2 * epsilon_) || has_stalled;
      // `rounding` is a cautious limit, which a pair that is nearly proven may pass.
      const double least_epsilon = found.rounding / (gap < 8 * allowed ? 16 : 1);
      const bool at_precision_limit = ends_phase && epsilon_ <= larger(least_epsilon, kMinEpsilon);
      // A long arc makes the potentials vary within a cell far more than its variance suggests.
      const bool cells_mislead =
          calibration > 2 && !needs_points_ && cell_count() < distinct_points_;
      const bool gives_up =
          graphs == kMaxGraphs || (at_precision_limit && has_restarted && !cells_mislead);

      if (gap + found.remainder <= allowed || found.is_free || gives_up) {
        const double measured = best.update(plan) - found.remainder;
        if (gap > 0) calibration *= larger(measured / gap, 1.0);
        gap = larger(gap, measured);
      } else if (ends_phase && is_careful_ && found.quantisation == 0) {
        // Mass that stays at its twin has a slack of up to epsilon, which can dwarf the whole cost.
        // Shrinking the potentials a little makes twins each other's best partners, with no slack.
        best.update(plan, tolerance_ / (1 + tolerance_) / 2);
      }
      if (best.proves(tolerance_) || gives_up) return;
      if (!ends_phase) continue;

      in_phase = rollbacks_ = 0;
      if (!is_careful_ && (has_stalled || found.remainder > 32 * found.cost())) {
        is_careful_ = true;
        tolerated_ = 0;
      } else if (gap <= 0.85 * allowed && found.remainder > allowed - gap) {
        const double share = smaller((allowed - gap) / found.remainder, 1.0) / 2;
        tolerated_ = static_cast<Mass>(share * static_cast<double>(plan.remainder()));
      } else if (at_precision_limit && cells_mislead) {
        needs_points_ = true;
        calibration = 1;
        start_phase(gap, 0);
      } else if (at_precision_limit) {
        // Early phases leave potentials as large as the costs between distant clusters. If no mass
        // moves between those, smaller potentials will do.
        has_restarted = true;
        restart(larger(found.cost(), gap));
      } else {
        if (is_careful_) centre_potentials();
        shrink(is_nearly_points() ? 0.8 * calibration * found.slack : gap, allowed);
      }
    }
  }

  POINTOPS_INLINE void start() {
    for (Cloud& cloud : network_.clouds) cloud.cut(team_, kInfinity<double>);
    network_.graph.nodes = 0;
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
    network_.reset(team_, epsilon);
    start_phase(epsilon, 0);
  }

  // Only the sum of a source's potential and a sink's matters. An offset would waste their digits.
  POINTOPS_NOINLINE void centre_potentials() const {
    const Sites& x = sources().cells;
    const Sites& y = sinks().cells;
    const double offset = mean_over_flows(team_, network_, {0, network_.flow_count},
                                          [&](int i, int /*j*/) { return x.potential(i); });
    team_.for_each(x.size, [&](int i) { x.potential(i) -= offset; });
    team_.for_each(y.size, [&](int j) { y.potential(j) += offset; });
  }

  // The gap is about proportional to epsilon. This aims below the allowed gap, in equal steps.
  POINTOPS_INLINE void shrink(double gap, double allowed) {
    const double max_step = is_careful_ && is_nearly_points() ? 16 : 4;
    const double factor = allowed > 0 ? larger(1.2, smaller(gap / (0.6 * allowed), 1e300)) : 1e300;
    const double steps = std::ceil(std::log(factor) / std::log(max_step));
    start_phase(epsilon_ * std::pow(factor, -1 / steps), steps == 1 ? 0.15 * allowed : 0);
  }

  // `remainder_gap` is what the remainder may add to the gap, or 0 if more phases are to come.
  POINTOPS_NOINLINE void start_phase(double epsilon, double remainder_gap) {
    epsilon_ = larger(epsilon, kMinEpsilon);
    double variance = epsilon_ * (network_.squared ? 1 : epsilon_ + 2 * typical_cost_) / 2;
    if (needs_points_ || ((remainder_gap > 0 || is_careful_) && is_nearly_points())) variance = 0;
    const bool has_new_sinks = sinks().refine(team_, variance);
    if (has_new_sinks) {
      c_transform(team_, sinks().cells, 0, sinks().cells.size, sources().cells, network_.squared);
    }
    if (sources().refine(team_, variance) || has_new_sinks || network_.graph.nodes == 0) {
      network_.reset(team_, epsilon_);
      is_connected_ = true;
    }
    tolerated_ = static_cast<Mass>(share_to_leave(remainder_gap) * network_.total_mass());
  }

  // Routing the last of the mass takes most of a phase, so a phase leaves some. Leaving too much
  // only defers long paths to a smaller epsilon, where they take far longer.
  POINTOPS_INLINE double share_to_leave(double remainder_gap) const {
    // Among this few cells, even a little mass can reveal that distant clusters must exchange some.
    constexpr int kFewCells = 256;
    constexpr double kMaxShare = 0.05;
    const int cells = cell_count();
    if (cells <= kFewCells || is_careful_) return 0;
    if (remainder_gap > 0) return smaller(remainder_gap / blind_cost_, kMaxShare);
    // While epsilon is large, sampling noise unbalances this much mass at the next split anyway.
    const double by_chance = epsilon_ > typical_cost_ / 128 ? 0.3 / std::sqrt(1.0 * cells) : 0;
    return smaller(larger(epsilon_ / 4 / blind_cost_, by_chance), kMaxShare);
  }

  // Needs the sources' candidates, and leaves new ones.
  POINTOPS_INLINE void solve_graph() {
    network_.save_sink_potentials(team_);
    if (!is_connected_) bridge_unreached(team_, network_);
    network_.find_candidates(team_, kSinks, epsilon_);
    network_.build_graph(team_, epsilon_);
    is_connected_ = push_relabel(team_, network_.graph, tolerated_, network_.flow_count > 0);
    network_.read_graph(team_, epsilon_);
    network_.find_candidates(team_, kSources, epsilon_);
    if (is_careful_) mend_graph();
  }

  // A detour around a missing arc can move a whole region's potentials by thousands of epsilons.
  // The next graph would undo that region's flows and lack other arcs, and so on without end. So
  // the potentials are rolled back, and only the missing arcs are kept. If that happens again and
  // again, a larger epsilon lets the phase end.
  POINTOPS_NOINLINE void mend_graph() {
    constexpr int kPatience = 3;
    const double slack = mean_reduced_cost(team_, network_, {0, network_.flow_count});
    if (slack <= 2 * epsilon_) return;
    bridge_slack(team_, network_, 4 * epsilon_);
    if (slack > larger(4 * epsilon_, 2 * last_slack_)) {
      network_.restore_sink_potentials(team_);
      if (++rollbacks_ > kPatience) epsilon_ *= 4;
    }
    network_.find_candidates(team_, kSources, epsilon_);
  }

  Team& team_;
  Network& network_;
  const double tolerance_;
  int distinct_points_ = 0;  // In both clouds.
  double blind_cost_ = 0;    // About the reduced cost of two cells picked at random.
  double typical_cost_ = 0;  // The mean cost, as last estimated.
  double last_slack_ = 0;
  double epsilon_ = 0;
  Mass tolerated_ = 0;  // The remainder at which the phase may end.
  int rollbacks_ = 0;   // In this phase.
  bool is_connected_ = true;
  bool is_careful_ = false;
  bool needs_points_ = false;
};

}  // namespace pointops::transport
