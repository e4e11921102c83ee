// Solves one pair of clouds: loads them, runs the solver, and writes the results. A position is a
// point's rank in k-d order, and an index is its row in the input.
#pragma once

#include <cfloat>

#include "ops/emd/transport/input.h"
#include "ops/emd/transport/multiscale.h"

namespace pointops::transport {

POINTOPS_INLINE Network make_network(Arena& arena, const Problem& problem) {
  const Both<Clouds<void>>& clouds = problem.clouds;
  return {arena, {clouds[0].capacity, clouds[1].capacity}, clouds[0].dims, problem.squared};
}

inline int64_t bytes_per_pair(const Problem& problem) {
  Arena arena(nullptr);
  make_network(arena, problem);
  return arena.bytes();
}

template <typename Team>
class PairSolver {
 public:
  POINTOPS_INLINE PairSolver(Team& team, const Problem& problem, int pair, Arena arena)
      : team_(team),
        problem_(problem),
        pair_(pair),
        network_(make_network(arena, problem)),
        inputs_{{team, problem, pair, kSources}, {team, problem, pair, kSinks}} {}

  POINTOPS_NOINLINE void solve() {
    double largest = 0;
    for (int side = 0; side < 2; ++side) {
      network_.clouds[side].length = problem_.clouds[side].length(pair_);
      largest = larger(largest, inputs_[side].inspect());
    }
    const bool is_finite = largest < kInfinity<double>;
    clear_results(is_finite);
    if (!is_finite) return write_summary(kNaN<double>, kNaN<double>);
    if (length(kSources) == 0 || length(kSinks) == 0) return write_summary(0, 0);

    // The largest coordinate becomes about 2^400. A cost times a mass then cannot overflow, and
    // there is room below for differences that are far smaller.
    exponent_ = largest == 0 ? 0 : smaller(400 - std::ilogb(largest), 1000);
    auto* const nodes = reinterpret_cast<Range*>(network_.candidates);  // Not yet in use.
    for (int side = 0; side < 2; ++side) {
      inputs_[side].load(network_.clouds[side], std::scalbn(1.0, exponent_), total_mass(), nodes);
    }
    Multiscale<Team, PairSolver> solver(team_, network_, *this, problem_.tolerance);
    solver.run(negligible_mass());
    write_summary(solver.best.cost, smaller(solver.best.lower_bound, solver.best.cost));
  }

  POINTOPS_INLINE double weighted_potentials() const {
    double sum = 0;
    for (int side = 0; side < 2; ++side) sum += inputs_[side].mean_potential(network_.clouds[side]);
    return sum;
  }

  POINTOPS_INLINE void write_potentials() const {
    for (int side = 0; side < 2 && problem_.has_proof(); ++side) {
      const Cloud& cloud = network_.clouds[side];
      team_.for_each(cloud.length, [&](int i) {
        problem_.potentials[side][slot(side, cloud.order[i])] = unscaled(cloud.points.potential(i));
      });
    }
  }

  POINTOPS_NOINLINE void write_plan(const Plan<Team>& plan) const {
    if (!problem_.has_proof()) return write_matches(plan);
    const auto total = static_cast<double>(total_mass());
    const int64_t first = int64_t{pair_} * problem_.plan_slots();
    const Mass entries = team_.prefix_sum(
        plan.flows(),
        [&](int flow) {
          int count = 0;
          plan.for_each_entry(flow, [&](int /*i*/, int /*j*/, Mass /*mass*/) { ++count; });
          return count;
        },
        [&](int flow, Mass entry) {
          plan.for_each_entry(flow, [&](int i, int j, Mass mass) {
            problem_.ends[kSources][first + entry] = network_.clouds[kSources].order[i];
            problem_.ends[kSinks][first + entry] = network_.clouds[kSinks].order[j];
            problem_.masses[first + entry++] = static_cast<double>(mass) / total;
          });
        });
    clear_plan(static_cast<int>(entries));
  }

 private:
  POINTOPS_INLINE void clear_results(bool is_finite) const {
    if (problem_.has_proof()) clear_plan(0);
    if (problem_.matches != nullptr) {
      team_.for_each(problem_.clouds[kSources].capacity,
                     [&](int i) { problem_.matches[slot(kSources, i)] = -1; });
    }
    for (int side = 0; side < 2 && problem_.has_proof(); ++side) {
      team_.for_each(problem_.clouds[side].capacity, [&](int i) {
        problem_.potentials[side][slot(side, i)] =
            is_finite || i >= length(side) ? 0 : kNaN<double>;
      });
    }
  }

  POINTOPS_INLINE void write_matches(const Plan<Team>& plan) const {
    if (problem_.matches == nullptr) return;
    team_.for_each(plan.flows(), [&](int flow) {
      plan.for_each_entry(flow, [&](int i, int j, Mass /*mass*/) {
        problem_.matches[slot(kSources, network_.clouds[kSources].order[i])] =
            network_.clouds[kSinks].order[j];
      });
    });
  }

  POINTOPS_INLINE int length(int side) const { return network_.clouds[side].length; }

  POINTOPS_INLINE int64_t slot(int side, int index) const {
    return problem_.clouds[side].padded_slot(pair_, index);
  }

  POINTOPS_INLINE bool is_uniform() const {
    return problem_.weights[kSources] == nullptr && problem_.weights[kSinks] == nullptr;
  }

  // With a total of N * M, uniform masses are whole numbers. With weights, the total is small
  // enough that a warp can add up 32 arcs of that capacity.
  POINTOPS_INLINE Mass total_mass() const {
    return is_uniform() ? Mass{length(kSources)} * length(kSinks) : Mass{1} << 56;
  }

  // Weights that differ by this little in total count as equal. A cost that came from such a
  // difference would be lost in the rounding of the potentials, and so could not be proven.
  POINTOPS_INLINE Mass negligible_mass() const { return is_uniform() ? 0 : total_mass() >> 40; }

  POINTOPS_INLINE double unscaled(double cost) const {
    return std::scalbn(cost, problem_.squared ? -2 * exponent_ : -exponent_);
  }

  POINTOPS_INLINE void clear_plan(int first) const {
    team_.for_each(problem_.plan_slots() - first, [&](int i) {
      const int64_t entry = int64_t{pair_} * problem_.plan_slots() + first + i;
      problem_.ends[kSources][entry] = problem_.ends[kSinks][entry] = -1;
      problem_.masses[entry] = 0;
    });
  }

  POINTOPS_INLINE void store(void* values, double value) const {
    if (problem_.is_float) {
      static_cast<float*>(values)[pair_] = static_cast<float>(value);
    } else {
      static_cast<double*>(values)[pair_] = value;
    }
  }

  POINTOPS_INLINE void write_summary(double cost, double lower_bound) const {
    // Convergence is judged on the rounded numbers that the caller sees, unless they overflow or
    // underflow.
    const auto seen = [&](double value) {
      value = unscaled(value);
      if (!problem_.is_float) return value >= DBL_MIN && value <= DBL_MAX ? value : 0;
      return value >= FLT_MIN && value <= FLT_MAX ? double{static_cast<float>(value)} : 0;
    };
    const bool are_seen = seen(cost) > 0 && seen(lower_bound) > 0;
    const bool converged = (are_seen ? seen(cost) : cost) <=
                           (1 + problem_.tolerance) * (are_seen ? seen(lower_bound) : lower_bound);
    team_.for_each(1, [&](int /*only*/) {
      store(problem_.costs, converged || !problem_.proven_only ? unscaled(cost) : kNaN<double>);
      store(problem_.lower_bounds, unscaled(lower_bound));
      problem_.converged[pair_] = converged;
    });
  }

  Team& team_;
  const Problem& problem_;
  const int pair_;
  Network network_;
  Input<Team> inputs_[2];
  int exponent_ = 0;  // Coordinates are multiplied by 2 to this power.
};

}  // namespace pointops::transport
