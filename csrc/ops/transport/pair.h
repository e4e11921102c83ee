// Solves one pair of clouds: checks and scales the points and weights, runs the solver, and writes
// the results. A position is a point's rank in k-d order, and an index is its row in the input.
#pragma once

#include <cfloat>

#include "ops/transport/multiscale.h"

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
      : team_(team), problem_(problem), pair_(pair), network_(make_network(arena, problem)) {}

  POINTOPS_NOINLINE void solve() {
    double largest = 0;
    for (int side = 0; side < 2; ++side) {
      network_.clouds[side].length = problem_.clouds[side].length(pair_);
      largest = larger(largest, inspect(side));
    }
    const bool is_finite = largest < kInfinity<double>;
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
    if (!is_finite) return write_summary(kNaN<double>, kNaN<double>);
    if (length(kSources) == 0 || length(kSinks) == 0) return write_summary(0, 0);

    // The largest coordinate becomes about 2^400. A cost times a mass then cannot overflow, and
    // there is room below for differences that are far smaller.
    exponent_ = largest == 0 ? 0 : smaller(400 - std::ilogb(largest), 1000);
    for (int side = 0; side < 2; ++side) load(side);
    Multiscale<Team, PairSolver> solver(team_, network_, *this, problem_.tolerance);
    solver.run();
    write_summary(solver.cost, smaller(solver.lower_bound, solver.cost));
  }

  // With the weights as given, not as rounded to masses, so that the bound is the caller's.
  POINTOPS_INLINE double weighted_potentials() const {
    double sum = 0;
    for (int side = 0; side < 2; ++side) {
      const Cloud& cloud = network_.clouds[side];
      sum += team_.sum(cloud.points.size, [&](int i) {
        return relative_weight(side, cloud.order[i]) * cloud.points.potential(i);
      }) / weight_sums_[side];
    }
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

  POINTOPS_INLINE double weight(int side, int index) const {
    return problem_.weights[side] == nullptr ? 1 : problem_.weights[side][slot(side, index)];
  }

  // Scaled by a power of two, so that the largest is about 1.
  POINTOPS_INLINE double relative_weight(int side, int index) const {
    return std::scalbn(weight(side, index), -weight_exponents_[side]);
  }

  POINTOPS_INLINE bool is_uniform() const {
    return problem_.weights[kSources] == nullptr && problem_.weights[kSinks] == nullptr;
  }

  // Uniform masses are exact. A warp's worth of arcs, each as wide as the total, must add up.
  POINTOPS_INLINE Mass total_mass() const {
    return is_uniform() ? Mass{length(kSources)} * length(kSinks) : Mass{1} << 56;
  }

  // A function from an index and an axis to that coordinate, times `scale`.
  POINTOPS_INLINE auto reader(int side, double scale) const {
    const Clouds<void>& clouds = problem_.clouds[side];
    const int64_t first = clouds.padded_slot(clouds.stored_index(pair_), 0);
    return [=, points = clouds.points, dims = clouds.dims, is_float = problem_.is_float](int index,
                                                                                         int axis) {
      const int64_t i = (first + index) * dims + axis;
      return scale * (is_float ? static_cast<const float*>(points)[i]
                               : static_cast<const double*>(points)[i]);
    };
  }

  // Returns the largest magnitude of a coordinate, or infinity if any number is not finite.
  POINTOPS_INLINE double inspect(int side) const {
    const auto coordinate = reader(side, 1);
    return team_.max(length(side), [&](int i) {
      if (!std::isfinite(weight(side, i))) return kInfinity<double>;
      POINTOPS_DEVICE_ASSERT(weight(side, i) >= 0, "pointops: a weight must not be negative");
      double most = 0;
      for (int axis = 0; axis < problem_.clouds[side].dims; ++axis) {
        const double value = coordinate(i, axis);
        most = std::isnan(value) ? kInfinity<double> : larger(most, std::abs(value));
      }
      return most;
    });
  }

  POINTOPS_NOINLINE void load(int side) {
    Cloud& cloud = network_.clouds[side];
    const int dims = cloud.points.dims;
    const auto coordinate = reader(side, std::scalbn(1.0, exponent_));
    const auto has_mass = [&](int index) { return weight(side, index) > 0; };

    cloud.points.size = team_.for_each(cloud.length, [&](int i) {
      cloud.order[i] = i;
      cloud.diagonals[i] = 0;
      if (has_mass(i)) team_.count(0);
    })[0];
    POINTOPS_DEVICE_ASSERT(cloud.points.size > 0, "pointops: a cloud's weights must not all be 0");
    if (cloud.points.size < cloud.length) {
      team_.for_each_group(1, [&](auto group, int /*only*/) {
        cloud.partition(group, {0, cloud.length}, has_mass);
      });
    }
    auto* const nodes = reinterpret_cast<Range*>(network_.candidates);  // Not yet in use.
    POINTOPS_NO_UNROLL
    for (int part = 0; part < 2; ++part) {
      const Range range =
          part == 0 ? Range{0, cloud.points.size} : Range{cloud.points.size, cloud.length};
      cloud.sort(team_, range, {nodes, nodes + cloud.length}, coordinate);
    }
    team_.for_each(cloud.length, [&](int i) {
      for (int axis = 0; axis < dims; ++axis) {
        cloud.points.coordinate(i, axis) = coordinate(cloud.order[i], axis);
      }
    });
    load_masses(side);
  }

  // Rounds the weights to masses with the common total. No positive weight becomes 0, and equal
  // weights in any order become equal masses, so that a cloud lies at exactly 0 from itself.
  POINTOPS_INLINE void load_masses(int side) {
    const Cloud& cloud = network_.clouds[side];
    const int size = cloud.points.size;
    const double largest = team_.max(cloud.length, [&](int i) { return weight(side, i); });
    weight_exponents_[side] = std::ilogb(largest);
    const auto relative = [&](int i) { return relative_weight(side, cloud.order[i]); };
    weight_sums_[side] = team_.sum(size, relative);

    const auto total = static_cast<double>(total_mass());
    const double to_fixed = std::scalbn(1.0, 60 - std::ilogb(weight_sums_[side]));
    const Mass fixed_sum = team_.sum(size, [&](int i) { return Mass(relative(i) * to_fixed); });
    const double to_mass = total / (static_cast<double>(fixed_sum) / to_fixed);
    const auto rounded = [&](int i) {
      return larger<Mass>(std::llround(relative(i) * to_mass), 1);
    };

    // The heaviest point makes up for the rounding.
    const Mass missing = total_mass() - team_.sum(size, rounded);
    const auto heaviest =
        team_.max(size, [&](int i) { return weight(side, cloud.order[i]) == largest ? i : 0; });
    team_.prefix_sum(
        size + 1, [&](int i) { return i == size ? 0 : rounded(i) + (i == heaviest ? missing : 0); },
        [&](int i, Mass before) { cloud.mass_before[i] = before; });
  }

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
    team_.for_each(1, [&](int /*only*/) {
      store(problem_.costs, unscaled(cost));
      store(problem_.lower_bounds, unscaled(lower_bound));
      problem_.converged[pair_] =
          (are_seen ? seen(cost) : cost) <=
          (1 + problem_.tolerance) * (are_seen ? seen(lower_bound) : lower_bound);
    });
  }

  Team& team_;
  const Problem& problem_;
  const int pair_;
  Network network_;
  int exponent_ = 0;  // Coordinates are multiplied by 2 to this power.
  int weight_exponents_[2] = {};
  double weight_sums_[2] = {};
};

}  // namespace pointops::transport
