// Exact nearest neighbours between the clouds of a pair, and the Chamfer loss made of them.
#pragma once

#include "spatial/search.h"

namespace pointops::chamfer {

// The loss of each pair: the mean distance of one direction plus that of the other.
template <typename T>
struct Loss {
  Direction<T> directions[2];  // Already searched.
  bool squared;
  T* losses;  // (B,)

  // The share of the loss that falls to queries first, first + step, and so on.
  POINTOPS_INLINE double share(int pair, int first, int step) const {
    double loss = 0;
    for (const Direction<T>& direction : directions) {
      const int length = direction.queries.length(pair);
      const T* distances = direction.results.distances + direction.queries.slot(pair, 0);
      double sum = 0;
      for (int i = first; i < length; i += step) {
        sum += squared ? distances[i] : std::sqrt(distances[i]);
      }
      if (length > 0) loss += sum / length;
    }
    return loss;
  }
};

template <typename T>
void average(Cpu cpu, const Loss<T>& loss);
template <typename T>
void average(const Cuda& cuda, const Loss<T>& loss);

enum class Metric : uint8_t { kManhattan, kSquared, kEuclidean };

// The backward pass of one direction.
template <typename T>
struct Pull {
  Clouds<T> queries;
  Clouds<T> targets;
  const int* routes;  // (B, N). Null for a direction that was not searched.
  const T* weights;   // The gradient of each distance, read through the two strides.
  int64_t pair_stride;
  int64_t query_stride;
  T factor;       // Scales every weight.
  bool averaged;  // Whether weights are also divided by the number of queries.
  Metric metric;
  T* query_grads;   // (B, N, D)
  T* target_grads;  // (B, M, D)

  // Calls `emit(target, axis, gradient)` with the query's gradient, whose negative is the
  // target's, unless it is zero. A query that is not finite sends NaN to the first target, so
  // that it shows whichever cloud is being trained.
  template <typename Emit>
  POINTOPS_INLINE void gradient(int pair, int query, Emit emit) const {
    const int route = routes == nullptr ? kNoNeighbor : routes[queries.slot(pair, query)];
    if (route == kNoNeighbor) return;
    POINTOPS_DEVICE_ASSERT(
        non_finite(0) <= route && route < targets.capacity && targets.capacity > 0,
        "pointops: a neighbour's index is out of range");
    T weight = factor * weights[pair * pair_stride + query * query_stride];
    if (weight == 0) return;
    if (averaged) weight /= static_cast<T>(queries.length(pair));
    if (route == non_finite(0)) weight = kNaN<T>;

    const int target = route < 0 ? 0 : route;
    const T* from = queries.point(pair, query);
    const T* to = targets.point(pair, target);
    if (metric == Metric::kSquared) weight *= 2;
    if (metric == Metric::kEuclidean) {
      const T length = std::sqrt(distance(from, to, queries.dims));
      weight *= length > 0 ? 1 / length : 0;
    }
    for (int axis = 0; axis < queries.dims; ++axis) {
      const T difference = from[axis] - to[axis];
      const auto sign = static_cast<T>((difference > 0) - (difference < 0));
      emit(target, axis, weight * (metric == Metric::kManhattan ? sign : difference));
    }
  }

  // The first step of the backward pass, which also clears what the second adds to.
  POINTOPS_INLINE void write_query_grad(int pair, int query) const {
    T* grad = query_grads + queries.slot(pair, query) * queries.dims;
    for (int axis = 0; axis < queries.dims; ++axis) grad[axis] = 0;
    gradient(pair, query, [&](int /*target*/, int axis, T value) { grad[axis] = value; });
  }

  // The second step, once both directions have taken the first.
  template <typename Add>
  POINTOPS_INLINE void add_target_grad(int pair, int query, Add add) const {
    gradient(pair, query, [&](int target, int axis, T value) {
      add(target_grads + targets.slot(pair, target) * targets.dims + axis, -value);
    });
  }
};

template <typename T>
void backward(Cpu cpu, const Pull<T>& from_x, const Pull<T>& from_y);
template <typename T>
void backward(const Cuda& cuda, const Pull<T>& from_x, const Pull<T>& from_y);

}  // namespace pointops::chamfer
