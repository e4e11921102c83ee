// From one pair of clouds to a market, and from its auction to the results.
#pragma once

#include "ops/certified_emd/auction.h"
#include "ops/certified_emd/certified_emd.h"

namespace pointops::certified {

template <typename Team, typename T>
class Pair {
 public:
  POINTOPS_INLINE Pair(Team& team, const Problem<T>& problem, int pair)
      : team_(team),
        problem_(problem),
        pair_(pair),
        size_(problem.x.clouds.length(pair)),
        capacity_(problem.x.clouds.capacity),
        dims_(problem.x.clouds.dims) {}

  // Solves with prices of type R, in `Market<R, kDims>::bytes` of memory.
  template <typename R, int kDims>
  POINTOPS_INLINE void solve(char* memory) {
    const double flawed = team_.sum(size_, [&](int i) {
      return !is_finite(problem_.x.point(pair_, i), dims_) ||
             !is_finite(problem_.y.point(pair_, i), dims_);
    });
    const bool solvable = size_ > 0 && flawed == 0;
    clear_points(solvable ? size_ : 0);
    if (!solvable) return report(size_ > 0 ? kNaN<double> : 0, size_ > 0 ? kNaN<double> : 0);

    choose_unit();
    const Survey survey = take_survey();
    const Market<R, kDims> market(memory, capacity_, size_, dims_, problem_.squared);
    // Prices need room above the largest cost.
    const double extent = (survey.x_variance + survey.y_variance + survey.offset) * size_;
    double lower = 0;
    if (extent < std::numeric_limits<R>::max() * 0x1p-32) {
      const double offset = fill(market, survey);
      lower = Auction<Team, Market<R, kDims>>(team_, market, offset, problem_.tolerance).run();
    } else {
      team_.each(size_, [&](int i) { market.wishes[i] = i; });
    }
    const double cost = team_.sum(size_, [&](int bidder) {
      const int object = market.wishes[bidder];
      return survey.x_bids() ? join(bidder, object) : join(object, bidder);
    });
    report(cost / size_, smaller(lower, cost / size_));
  }

 private:
  struct Moments {
    double mean;  // From the first point of x.
    double deviation;
  };

  struct Survey {
    double x_variance = 0;
    double y_variance = 0;
    double offset = 0;  // The squared cost that the clouds' means and deviations alone cause.

    // Bidders who are alike get in each other's way; objects do not.
    POINTOPS_INLINE bool x_bids() const { return x_variance >= y_variance; }
  };

  POINTOPS_INLINE double shifted(const SortedClouds<T>& side, int position, int axis) const {
    return (double{side.point(pair_, position)[axis]} - problem_.x.point(pair_, 0)[axis]) *
           per_unit_;
  }

  // Clouds whose squared distances would leave float64 are measured in a power of two.
  POINTOPS_INLINE void choose_unit() {
    if constexpr (std::is_same_v<T, double>) {
      const double extent = team_.sum(size_, [&](int i) {
        double sum = 0;
        for (int axis = 0; axis < dims_; ++axis) {
          sum += std::abs(shifted(problem_.x, i, axis)) + std::abs(shifted(problem_.y, i, axis));
        }
        return sum;
      });
      if (extent > 0x1p300) per_unit_ = 0x1p-600;
      if (extent < 0x1p-300) per_unit_ = 0x1p600;
    }
  }

  POINTOPS_INLINE Moments moments(const SortedClouds<T>& side, int axis) const {
    const double mean = team_.sum(size_, [&](int i) { return shifted(side, i, axis); }) / size_;
    const double squares =
        team_.sum(size_, [&](int i) { return add_axis(0.0, shifted(side, i, axis) - mean); });
    return {mean, std::sqrt(squares / size_)};
  }

  POINTOPS_INLINE Survey take_survey() const {
    Survey survey;
    for (int axis = 0; axis < dims_; ++axis) {
      const Moments x = moments(problem_.x, axis);
      const Moments y = moments(problem_.y, axis);
      survey.x_variance = add_axis(survey.x_variance, x.deviation);
      survey.y_variance = add_axis(survey.y_variance, y.deviation);
      survey.offset = add_axis(add_axis(survey.offset, x.mean - y.mean), x.deviation - y.deviation);
    }
    return survey;
  }

  // Centring both clouds, and stretching each axis to the geometric mean of its two deviations,
  // takes the same offset from the squared cost of every matching, and leaves a far easier problem.
  // Clouds that already agree stay as they are, since the rounding would swamp their small cost.
  // Returns the offset taken. The survey has no room for the moments of any number of axes.
  template <typename Market>
  POINTOPS_INLINE double fill(const Market& market, const Survey& survey) const {
    using R = typename Market::Real;
    const bool aligns =
        problem_.squared && survey.offset > (survey.x_variance + survey.y_variance) / 256;
    const SortedClouds<T>& bidders = survey.x_bids() ? problem_.x : problem_.y;
    const SortedClouds<T>& objects = survey.x_bids() ? problem_.y : problem_.x;
    for (int axis = 0; axis < market.axes(); ++axis) {
      const bool moves = aligns && axis < dims_;
      const Moments of_bidders = moves ? moments(bidders, axis) : Moments{};
      const Moments of_objects = moves ? moments(objects, axis) : Moments{};
      const double deviation = std::sqrt(of_bidders.deviation) * std::sqrt(of_objects.deviation);
      const auto place = [&](const SortedClouds<T>& side, Moments own, int i) -> R {
        if (axis >= dims_) return 0;
        if (!moves)
          return static_cast<R>(per_unit_ == 1 ? side.point(pair_, i)[axis]
                                               : shifted(side, i, axis));
        const double stretch = deviation > 0 ? deviation / own.deviation : 0;
        return static_cast<R>((shifted(side, i, axis) - own.mean) * stretch);
      };
      team_.each(market.leaves * kLeaf, [&](int i) {
        market.position(i)[axis] = place(bidders, of_bidders, smaller(i, size_ - 1));
        market.objects(i, axis) = place(objects, of_objects, smaller(i, size_ - 1));
        market.price(i) = i < size_ ? 0 : kInfinity<R>;
      });
    }
    return aligns ? survey.offset : 0;
  }

  // Writes the results of two matched points, given by their positions, and returns their cost.
  POINTOPS_INLINE double join(int x_position, int y_position) const {
    const T* from = problem_.x.point(pair_, x_position);
    const T* to = problem_.y.point(pair_, y_position);
    const auto difference = [&](int axis) { return (double{from[axis]} - to[axis]) * per_unit_; };
    double sum = 0;
    for (int axis = 0; axis < dims_; ++axis) sum = add_axis(sum, difference(axis));
    const double cost = problem_.squared ? sum : std::sqrt(sum);
    if (problem_.assignments == nullptr) return cost;

    const int partner = problem_.y.index(pair_, y_position);
    const int64_t x_slot = slot(problem_.x.index(pair_, x_position));
    problem_.assignments[x_slot] = partner;
    const double weight = (problem_.squared ? 2 / per_unit_ : cost > 0 ? 1 / cost : 0) / size_;
    for (int axis = 0; axis < dims_; ++axis) {
      const auto grad = static_cast<T>(weight * difference(axis));
      problem_.x_grads[x_slot * dims_ + axis] = grad;
      problem_.y_grads[slot(partner) * dims_ + axis] = -grad;
    }
    return cost;
  }

  // The results of points that are not matched: padding, or all of a pair that is not finite.
  POINTOPS_INLINE void clear_points(int first) const {
    if (problem_.assignments == nullptr) return;
    team_.each(capacity_ - first, [&](int i) {
      const int64_t at = slot(first + i);
      problem_.assignments[at] = -1;
      for (int64_t value = at * dims_; value < (at + 1) * dims_; ++value) {
        problem_.x_grads[value] = problem_.y_grads[value] = first + i < size_ ? kNaN<T> : 0;
      }
    });
  }

  POINTOPS_INLINE void report(double cost, double lower) const {
    const auto given = [&](double value) {
      return static_cast<T>(value / per_unit_ / (problem_.squared ? per_unit_ : 1));
    };
    // The verdict is on the numbers that the caller sees, unless T cannot hold them.
    const bool shows = std::numeric_limits<T>::min() <= given(lower) && given(cost) < kInfinity<T>;
    team_.each(1, [&](int /*only*/) {
      problem_.costs[pair_] = given(cost);
      problem_.lower_bounds[pair_] = given(lower);
      problem_.converged[pair_] =
          (shows ? given(cost) : cost) <= (1 + problem_.tolerance) * (shows ? given(lower) : lower);
    });
  }

  POINTOPS_INLINE int64_t slot(int index) const { return problem_.x.clouds.slot(pair_, index); }

  Team& team_;
  const Problem<T>& problem_;
  const int pair_;
  const int size_;
  const int capacity_;
  const int dims_;
  double per_unit_ = 1;
};

}  // namespace pointops::certified
