// Reads one of the caller's clouds, with its weights, into a `Cloud`.
#pragma once

#include "ops/emd/transport/cloud.h"

namespace pointops::transport {

template <typename Team>
class Input {
 public:
  POINTOPS_INLINE Input(Team& team, const Problem& problem, int pair, int side)
      : team_(team),
        clouds_(problem.clouds[side]),
        weights_(problem.weights[side] == nullptr
                     ? nullptr
                     : problem.weights[side] + clouds_.padded_slot(pair, 0)),
        pair_(pair),
        is_float_(problem.is_float) {}

  // Returns the largest magnitude of a coordinate, or infinity if any number is not finite.
  POINTOPS_INLINE double inspect() const {
    const auto coordinate = reader(1);
    return team_.max(clouds_.length(pair_), [&](int i) {
      if (!std::isfinite(weight(i))) return kInfinity<double>;
      POINTOPS_DEVICE_ASSERT(weight(i) >= 0, "pointops: a weight must not be negative");
      double most = 0;
      for (int axis = 0; axis < clouds_.dims; ++axis) {
        const double value = coordinate(i, axis);
        most = std::isnan(value) ? kInfinity<double> : larger(most, std::abs(value));
      }
      return most;
    });
  }

  // `nodes` is scratch memory for two ranges for each point.
  POINTOPS_NOINLINE void load(Cloud& cloud, double scale, Mass total_mass, Range* nodes) {
    const int dims = cloud.points.dims;
    const auto coordinate = reader(scale);
    const auto has_mass = [&](int index) { return weight(index) > 0; };

    cloud.points.size = team_.for_each(cloud.length, [&](int i) {
      cloud.order[i] = i;
      cloud.diagonals[i] = 0;
      if (has_mass(i)) team_.count();
    });
    POINTOPS_DEVICE_ASSERT(cloud.points.size > 0, "pointops: a cloud's weights must not all be 0");
    if (cloud.points.size < cloud.length) {
      team_.for_each_group(1, [&](auto group, int /*only*/) {
        cloud.partition(group, {0, cloud.length}, has_mass);
      });
    }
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
    load_masses(cloud, total_mass);
  }

  // Uses the caller's weights rather than the rounded masses, so that the bound holds for the
  // caller's problem.
  POINTOPS_INLINE double mean_potential(const Cloud& cloud) const {
    return team_.sum(cloud.points.size, [&](int i) {
      return relative_weight(cloud.order[i]) * cloud.points.potential(i);
    }) / weight_sum_;
  }

 private:
  POINTOPS_INLINE double weight(int index) const {
    return weights_ == nullptr ? 1 : weights_[index];
  }

  // Scaled by a power of two, so that the largest is about 1.
  POINTOPS_INLINE double relative_weight(int index) const {
    return std::scalbn(weight(index), -weight_exponent_);
  }

  // A function from an index and an axis to that coordinate, times `scale`.
  POINTOPS_INLINE auto reader(double scale) const {
    const int64_t first = clouds_.padded_slot(clouds_.stored_index(pair_), 0);
    return [=, points = clouds_.points, dims = clouds_.dims, is_float = is_float_](int index,
                                                                                   int axis) {
      const int64_t i = (first + index) * dims + axis;
      return scale * (is_float ? static_cast<const float*>(points)[i]
                               : static_cast<const double*>(points)[i]);
    };
  }

  // Rounds the weights to masses with the common total. No positive weight becomes 0, and equal
  // weights in any order become equal masses, so that a cloud lies at exactly 0 from itself.
  POINTOPS_INLINE void load_masses(const Cloud& cloud, Mass total_mass) {
    const int size = cloud.points.size;
    const double largest = team_.max(cloud.length, [&](int i) { return weight(i); });
    weight_exponent_ = std::ilogb(largest);
    const auto relative = [&](int i) { return relative_weight(cloud.order[i]); };
    weight_sum_ = team_.sum(size, relative);

    const auto total = static_cast<double>(total_mass);
    const double to_fixed = std::scalbn(1.0, 60 - std::ilogb(weight_sum_));
    const Mass fixed_sum = team_.sum(size, [&](int i) { return Mass(relative(i) * to_fixed); });
    const double to_mass = total / (static_cast<double>(fixed_sum) / to_fixed);
    const auto rounded = [&](int i) {
      return larger<Mass>(std::llround(relative(i) * to_mass), 1);
    };

    // The heaviest point makes up for the rounding.
    const Mass missing = total_mass - team_.sum(size, rounded);
    const auto heaviest =
        team_.max(size, [&](int i) { return weight(cloud.order[i]) == largest ? i : 0; });
    team_.prefix_sum(
        size + 1, [&](int i) { return i == size ? 0 : rounded(i) + (i == heaviest ? missing : 0); },
        [&](int i, Mass before) { cloud.mass_before[i] = before; });
  }

  Team& team_;
  const Clouds<void>& clouds_;
  const double* weights_;  // Null if they are equal.
  int pair_;
  bool is_float_;
  int weight_exponent_ = 0;
  double weight_sum_ = 0;
};

}  // namespace pointops::transport
