// Solves one pair of clouds: checks and normalises the points, runs the auction, and writes the
// results. A position is a point's rank in Hilbert order, and an index is its row in the input.
#pragma once

#include "ops/emd/auction/assignment.h"
#include "ops/emd/auction/multiscale.h"

namespace pointops::auction {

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

  // Takes the two blocks of memory that the state asks for.
  template <typename State>
  POINTOPS_INLINE void solve(char* hot, char* cold) {
    const double not_finite = team_.sum(size_, [&](int i) {
      return !is_finite(problem_.x.point(pair_, i), dims_) ||
             !is_finite(problem_.y.point(pair_, i), dims_);
    });
    if (size_ == 0 || not_finite > 0 || has_many_duplicates()) return give_up();

    choose_scale();
    const Statistics statistics = compute_statistics();
    const State state(hot, cold, capacity_, size_, dims_, problem_.squared);
    // Prices need headroom above the largest cost.
    const double cost_bound =
        (statistics.x_variance + statistics.y_variance + statistics.cost_offset) * size_;
    if (!(cost_bound < std::numeric_limits<T>::max() * 0x1p-32)) return give_up();
    const double cost_offset = load_points(state, statistics);
    const Outcome outcome =
        solve_by_levels(team_, state, problem_.x.order != nullptr, cost_offset, problem_.tolerance);
    if (!outcome.is_complete) return give_up();

    if (problem_.assignments != nullptr) {
      team_.for_each(capacity_ - size_, [&](int i) { problem_.assignments[slot(size_ + i)] = -1; });
    }
    const double cost = team_.sum(size_, [&](int bidder) {
      const int object = state.assignment[bidder];
      return statistics.x_bids() ? write_match(bidder, object) : write_match(object, bidder);
    });
    write_summary(cost / size_, smaller(outcome.lower_bound, cost / size_));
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
      team_.for_each(state.leaves() * kLeafSize, [&](int i) {
        state.bidders(i, axis) = coordinate(bidders, of_bidders, smaller(i, size_ - 1));
        state.objects(i, axis) = coordinate(objects, of_objects, smaller(i, size_ - 1));
      });
    }
    return aligns ? statistics.cost_offset : 0;
  }

  // Whether some point is repeated hundreds of times, as in zero padding. Equal points lie next to
  // each other in Hilbert order.
  POINTOPS_INLINE bool has_many_duplicates() const {
    constexpr int kRun = 256;
    const auto repeats = [&](const SortedClouds<T>& side, int position) {
      const T* one = side.point(pair_, position);
      const T* other = side.point(pair_, position + kRun);
      bool are_equal = true;
      for (int axis = 0; axis < dims_; ++axis) are_equal &= one[axis] == other[axis];
      return are_equal;
    };
    return team_.sum((size_ - kRun) / kLeafSize, [&](int leaf) {
      return repeats(problem_.x, leaf * kLeafSize) || repeats(problem_.y, leaf * kLeafSize);
    }) > 0;
  }

  // Leaves the pair to the transport solver.
  POINTOPS_INLINE void give_up() const {
    team_.for_each(1, [&](int /*only*/) { problem_.converged[pair_] = false; });
  }

  // Notes that the points at these positions are matched, and returns their cost.
  POINTOPS_INLINE double write_match(int x_position, int y_position) const {
    if (problem_.assignments != nullptr) {
      problem_.assignments[slot(problem_.x.index(pair_, x_position))] =
          problem_.y.index(pair_, y_position);
    }
    const T* from = problem_.x.point(pair_, x_position);
    const T* to = problem_.y.point(pair_, y_position);
    double sum = 0;
    for (int axis = 0; axis < dims_; ++axis) {
      sum = add_axis(sum, (double{from[axis]} - to[axis]) * scale_);
    }
    return problem_.squared ? sum : std::sqrt(sum);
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

}  // namespace pointops::auction
