// Means of per-point values over each cloud: the Chamfer loss, and the shares that the F-score is
// made of. They are summed in float64 and in a fixed order.
#pragma once

#include "spatial/search/search.h"

namespace pointops::chamfer {

// kShareNear is the share of values whose roots lie below a threshold, or NaN if any is NaN.
enum class Statistic : uint8_t { kMean, kMeanOfRoots, kShareNear };

// One value for each slot of `clouds`, whose points are not read.
template <typename T>
struct PointValues {
  Clouds<T> clouds;
  const T* values;
};

// Each result is the statistic of one side's cloud, or the sum of those of both sides' clouds.
template <typename T>
struct CloudReduction {
  PointValues<T> sides[2];
  int side_count;
  Statistic statistic;
  T* results;  // (B,)
  T threshold = 0;
  double scale = 1;
  bool is_nan_if_empty = false;  // Whether an empty cloud on either side gives NaN.

  POINTOPS_INLINE T term(T value) const {
    if (statistic == Statistic::kMeanOfRoots) return std::sqrt(value);
    if (statistic == Statistic::kShareNear && !std::isnan(value))
      return std::sqrt(value) < threshold;
    return value;
  }

  POINTOPS_INLINE void store(int cloud, double result) const {
    const bool is_nan = is_nan_if_empty &&
                        (sides[0].clouds.length(cloud) == 0 || sides[1].clouds.length(cloud) == 0);
    results[cloud] = is_nan ? kNaN<T> : static_cast<T>(scale * result);
  }

  // The partial result of a cloud's points first, first + step and so on, below `end`.
  POINTOPS_INLINE double partial(int side, int cloud, int first, int end, int step) const {
    const Clouds<T>& clouds = sides[side].clouds;
    const T* values = sides[side].values + clouds.slot(cloud, 0);
    const int length = clouds.length(cloud);
    double result = 0;
    for (int i = first; i < smaller(end, length); i += step) {
      result += term(values[i]);
    }
    return length > 0 ? result / length : result;
  }

  // The same over all sides, to the end of their clouds.
  POINTOPS_INLINE double partial(int cloud, int first, int step) const {
    double result = 0;
    for (int side = 0; side < side_count; ++side) {
      result += partial(side, cloud, first, sides[side].clouds.capacity, step);
    }
    return result;
  }
};

template <typename T>
void reduce(Cpu cpu, const CloudReduction<T>& reduction);
template <typename T>
void reduce(const Cuda& cuda, const CloudReduction<T>& reduction);

// The loss of each pair: the mean distance of one direction plus that of the other.
template <typename T>
struct Loss {
  Direction<T> directions[2];  // Already searched.
  bool squared;
  T* losses;  // (B,)
  int direction_count = 2;
  double scale = 1;
  bool is_nan_if_empty = false;
};

template <typename T, typename Backend>
void average(const Backend& backend, const Loss<T>& loss) {
  const auto& [forth, back] = loss.directions;
  reduce<T>(backend,
            {{{forth.queries, forth.results.distances}, {back.queries, back.results.distances}},
             loss.direction_count,
             loss.squared ? Statistic::kMean : Statistic::kMeanOfRoots,
             loss.losses,
             0,
             loss.scale,
             loss.is_nan_if_empty});
}

}  // namespace pointops::chamfer
