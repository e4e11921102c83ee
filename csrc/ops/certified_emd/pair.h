// Solves one pair of clouds: checks and normalises the points, runs the auction, and writes the
// results. A position is a point's rank in Hilbert order, and an index is its row in the input.
#pragma once

#include "ops/certified_emd/certified_emd.h"
#include "ops/certified_emd/epsilon_scaling.h"

namespace pointops::certified {

template <typename Team, typename T>
class PairSolver {
 public:
  POINTOPS_INLINE PairSolver(Team& team, const Problem<T>& problem, int pair)
      : team_(team),
        problem_(problem),
        pair_(pair),
        size_(problem.x.clouds.length(pair)),
        capacity_(problem.x.clouds.capacity),
        dims_(problem.x.clouds.dims) {}

  // Solves with prices of type R, in `State<R, kDims>::bytes` of memory.
  template <typename R, int kDims>
  POINTOPS_INLINE void solve(char* memory) {
    const double not_finite = team_.sum(size_, [&](int i) {
      return !is_finite(problem_.x.point(pair_, i), dims_) ||
             !is_finite(problem_.y.point(pair_, i), dims_);
    });
    const bool solvable = size_ > 0 && not_finite == 0;
    write_unmatched(solvable ? size_ : 0);
    if (!solvable) return write_summary(size_ > 0 ? kNaN<double> : 0, size_ > 0 ? kNaN<double> : 0);

    choose_scale();
    const Statistics statistics = compute_statistics();
    const State<R, kDims> state(memory, capacity_, size_, dims_, problem_.squared);
    // Prices need headroom above the largest cost. Without it, the points are paired in Hilbert
    // order with a bound of zero, and the pair is tried again: see solve.cu and solve_cpu.cpp.
    const double cost_bound =
        (statistics.x_variance + statistics.y_variance + statistics.cost_offset) * size_;
    double lower_bound = 0;
    if (cost_bound < std::numeric_limits<R>::max() * 0x1p-32) {
      const double cost_offset = load_points(state, statistics);
      lower_bound =
          EpsilonScaling<Team, State<R, kDims>>(team_, state, cost_offset, problem_.tolerance)
              .run();
    } else {
      team_.for_each(size_, [&](int i) { state.assignment[i] = i; });
    }
    const double cost = team_.sum(size_, [&](int bidder) {
      const int object = state.assignment[bidder];
      return statistics.x_bids() ? write_match(bidder, object) : write_match(object, bidder);
    });
    write_summary(cost / size_, smaller(lower_bound, cost / size_));
  }

  // Writes the results of two matched points, given by their positions, and returns their cost.
  POINTOPS_INLINE double write_match(int x_position, int y_position) const {
    const T* from = problem_.x.point(pair_, x_position);
    const T* to = problem_.y.point(pair_, y_position);
    const auto difference = [&](int axis) { return (double{from[axis]} - to[axis]) * scale_; };
    double sum = 0;
    for (int axis = 0; axis < dims_; ++axis) sum = add_axis(sum, difference(axis));
    const double cost = problem_.squared ? sum : std::sqrt(sum);
    if (problem_.assignments == nullptr) return cost;

    const int partner = problem_.y.index(pair_, y_position);
    const int64_t x_slot = slot(problem_.x.index(pair_, x_position));
    problem_.assignments[x_slot] = partner;
    const double weight = (problem_.squared ? 2 / scale_ : cost > 0 ? 1 / cost : 0) / size_;
    for (int axis = 0; axis < dims_; ++axis) {
      const auto grad = static_cast<T>(weight * difference(axis));
      problem_.x_grads[x_slot * dims_ + axis] = grad;
      problem_.y_grads[slot(partner) * dims_ + axis] = -grad;
    }
    return cost;
  }

 private:
  struct Moments {
    double mean;       // Relative to the first point of x.
    double deviation;  // The standard deviation.
  };

  struct Statistics {
    double x_variance = 0;
    double y_variance = 0;
    // The part of every matching's mean squared cost that is due to unequal means and deviations.
    double cost_offset = 0;

    // The cloud that is more spread out bids. Bidders that lie close together want the same objects
    // and start price wars, whereas objects that lie close together do no harm.
    POINTOPS_INLINE bool x_bids() const { return x_variance >= y_variance; }
  };

  // A scaled coordinate, relative to the first point of x so that distant clouds keep their digits.
  POINTOPS_INLINE double relative(const SortedClouds<T>& side, int position, int axis) const {
    return (double{side.point(pair_, position)[axis]} - problem_.x.point(pair_, 0)[axis]) * scale_;
  }

  // Coordinates are scaled by a power of two if their squares would overflow or underflow float64.
  POINTOPS_INLINE void choose_scale() {
    if constexpr (std::is_same_v<T, double>) {
      const double coordinate_sum = team_.sum(size_, [&](int i) {
        double sum = 0;
        for (int axis = 0; axis < dims_; ++axis) {
          sum += std::abs(relative(problem_.x, i, axis)) + std::abs(relative(problem_.y, i, axis));
        }
        return sum;
      });
      if (coordinate_sum > 0x1p300) scale_ = 0x1p-600;
      if (coordinate_sum < 0x1p-300) scale_ = 0x1p600;
    }
  }

  POINTOPS_INLINE Moments moments(const SortedClouds<T>& side, int axis) const {
    const double mean = team_.sum(size_, [&](int i) { return relative(side, i, axis); }) / size_;
    const double squares =
        team_.sum(size_, [&](int i) { return add_axis(0.0, relative(side, i, axis) - mean); });
    return {mean, std::sqrt(squares / size_)};
  }

  POINTOPS_INLINE Statistics compute_statistics() const {
    Statistics statistics;
    for (int axis = 0; axis < dims_; ++axis) {
      const Moments x = moments(problem_.x, axis);
      const Moments y = moments(problem_.y, axis);
      statistics.x_variance = add_axis(statistics.x_variance, x.deviation);
      statistics.y_variance = add_axis(statistics.y_variance, y.deviation);
      statistics.cost_offset =
          add_axis(add_axis(statistics.cost_offset, x.mean - y.mean), x.deviation - y.deviation);
    }
    return statistics;
  }

  // Copies the points into the state, and returns the constant that was taken out of the mean cost.
  //
  // With squared costs, matchings differ only in the sum of x . y over their matched points.
  // Centring both clouds, and scaling each axis to the geometric mean of its two standard
  // deviations, changes that sum by a constant. The optimal matching stays the same, and the clouds
  // now overlap, which makes the auction far shorter. Clouds that already overlap are left alone,
  // since the rounding of this transform would swamp their small cost.
  //
  // The moments are recomputed here, since storing them would take an array of run-time length.
  template <typename State>
  POINTOPS_INLINE double load_points(const State& state, const Statistics& statistics) const {
    using R = typename State::Real;
    const bool aligns =
        problem_.squared &&
        statistics.cost_offset > (statistics.x_variance + statistics.y_variance) / 256;
    const SortedClouds<T>& bidders = statistics.x_bids() ? problem_.x : problem_.y;
    const SortedClouds<T>& objects = statistics.x_bids() ? problem_.y : problem_.x;
    for (int axis = 0; axis < state.axes(); ++axis) {
      const bool transforms = aligns && axis < dims_;
      const Moments of_bidders = transforms ? moments(bidders, axis) : Moments{};
      const Moments of_objects = transforms ? moments(objects, axis) : Moments{};
      const double deviation = std::sqrt(of_bidders.deviation) * std::sqrt(of_objects.deviation);
      const auto coordinate = [&](const SortedClouds<T>& side, Moments own, int i) -> R {
        if (axis >= dims_) return 0;
        if (!transforms)
          return static_cast<R>(scale_ == 1 ? side.point(pair_, i)[axis] : relative(side, i, axis));
        const double factor = deviation > 0 ? deviation / own.deviation : 0;
        return static_cast<R>((relative(side, i, axis) - own.mean) * factor);
      };
      team_.for_each(state.leaves * kLeafSize, [&](int i) {
        state.coords_of(i)[axis] = coordinate(bidders, of_bidders, smaller(i, size_ - 1));
        state.objects(i, axis) = coordinate(objects, of_objects, smaller(i, size_ - 1));
        state.price(i) = i < size_ ? 0 : kInfinity<R>;
      });
    }
    return aligns ? statistics.cost_offset : 0;
  }

  // The results of points that are not matched: padding, or all of a pair that is not finite.
  POINTOPS_INLINE void write_unmatched(int first) const {
    if (problem_.assignments == nullptr) return;
    team_.for_each(capacity_ - first, [&](int i) {
      const int64_t row = slot(first + i);
      problem_.assignments[row] = -1;
      for (int64_t value = row * dims_; value < (row + 1) * dims_; ++value) {
        problem_.x_grads[value] = problem_.y_grads[value] = first + i < size_ ? kNaN<T> : 0;
      }
    });
  }

  POINTOPS_INLINE void write_summary(double cost, double lower_bound) const {
    const auto unscaled = [&](double value) {
      return static_cast<T>(value / scale_ / (problem_.squared ? scale_ : 1));
    };
    // Convergence is judged on the rounded numbers that the caller sees, unless they overflow or
    // underflow T.
    const bool representable =
        std::numeric_limits<T>::min() <= unscaled(lower_bound) && unscaled(cost) < kInfinity<T>;
    team_.for_each(1, [&](int /*only*/) {
      problem_.costs[pair_] = unscaled(cost);
      problem_.lower_bounds[pair_] = unscaled(lower_bound);
      problem_.converged[pair_] =
          (representable ? unscaled(cost) : cost) <=
          (1 + problem_.tolerance) * (representable ? unscaled(lower_bound) : lower_bound);
    });
  }

  POINTOPS_INLINE int64_t slot(int index) const { return problem_.x.clouds.slot(pair_, index); }

  Team& team_;
  const Problem<T>& problem_;
  const int pair_;
  const int size_;
  const int capacity_;
  const int dims_;
  double scale_ = 1;
};

}  // namespace pointops::certified
