// The gradients of the distances from queries to their k neighbours.
//
// The gradient of a distance goes to its query, and its negative to its target. A first step
// writes every point's gradient as a query. A second adds what it gets as a target.
#pragma once

#include "spatial/search/search.h"

namespace pointops {

// kGaussian is 1 - w exp(-alpha * squared distance), with a constant w for each query.
enum class Metric : uint8_t { kManhattan, kSquared, kEuclidean, kGaussian };

// The upstream gradient of each distance. Strides of 0 give a whole pair one weight.
template <typename T>
struct Weights {
  const T* values;
  int64_t pair_stride;
  int64_t query_stride;
  int64_t rank_stride;
  T factor;       // Scales every weight.
  bool averaged;  // Whether weights are also divided by the number of queries.

  POINTOPS_INLINE T at(int pair, int query, int rank) const {
    return factor * values[pair * pair_stride + query * query_stride + rank * rank_stride];
  }
};

// The axes first, first + step and so on: the share of one of the threads that serve a query.
struct Axes {
  int first = 0;
  int step = 1;
};

// The backward pass of one direction.
template <typename T>
struct DistanceGradient {
  Clouds<T> queries;
  Clouds<T> targets;
  Metric metric;
  T* query_grads;                      // Shaped like the queries' points,
  T* target_grads;                     // and like the targets'.
  int k = 0;                           // Stays 0 for a direction that was not searched.
  const int* saved_indices = nullptr;  // (slots, k), as search.h describes them.
  Weights<T> weights = {};
  const T* gaussian_weights = nullptr;  // (slots,)
  T alpha = 0;

  // The first step, which also zeroes the sums of the second. It calls `observe` with each
  // term that the second step will add.
  template <typename Observe>
  POINTOPS_INLINE void write_query_grad(int pair, int query, Axes axes, Observe observe) const {
    T* grad = query_grads + queries.slot(pair, query) * queries.dims;
    for (int axis = axes.first; axis < queries.dims; axis += axes.step) grad[axis] = 0;
    for (int rank = 0; rank < k; ++rank) {
      for_each_term(pair, query, rank, axes, [&](int64_t target_slot, int axis, T term) {
        grad[axis] += term;
        observe(target_slot * targets.dims + axis, -term);
      });
    }
  }

  // The second step, once both directions have taken the first. Calls `add(entry, term)` for
  // entries of `target_grads`.
  template <typename Add>
  POINTOPS_INLINE void for_each_target_term(int pair, int query, Axes axes, Add add) const {
    for (int rank = 0; rank < k; ++rank) {
      for_each_term(pair, query, rank, axes, [&](int64_t target_slot, int axis, T term) {
        add(target_slot * targets.dims + axis, -term);
      });
    }
  }

  // Calls `emit(target_slot, axis, term)` with the gradient of one distance for its query, unless
  // there is no such neighbour or its weight is 0. A distance that is not finite has a NaN
  // gradient, for a target too, so that it shows whichever cloud is being trained.
  template <typename Emit>
  POINTOPS_INLINE void for_each_term(int pair, int query, int rank, Axes axes, Emit emit) const {
    const int saved = saved_indices[queries.slot(pair, query) * k + rank];
    if (saved == kNoNeighbor) return;
    const int index = saved < 0 ? non_finite(saved) : saved;
    POINTOPS_DEVICE_ASSERT(index < targets.capacity,
                           "pointops: a neighbour's index is out of range");
    T weight = weights.at(pair, query, rank);
    if (weight == 0) return;
    if (weights.averaged) weight /= static_cast<T>(queries.length(pair));
    if (saved < 0) weight = kNaN<T>;

    const int64_t target_slot = targets.is_packed() ? index : targets.slot(pair, index);
    const T* from = queries.point(pair, query);
    const T* to = targets.points + target_slot * targets.dims;
    if (metric == Metric::kSquared) weight *= 2;
    if (metric == Metric::kGaussian) {
      weight *= 2 * alpha * gaussian_weights[queries.slot(pair, query)] *
                std::exp(-alpha * distance(from, to, queries.dims));
    }
    if (metric == Metric::kEuclidean) {
      const T length = std::sqrt(distance(from, to, queries.dims));
      weight *= length > 0 ? 1 / length : 0;
    }
    for (int axis = axes.first; axis < queries.dims; axis += axes.step) {
      const T difference = from[axis] - to[axis];
      const auto sign = static_cast<T>((difference > 0) - (difference < 0));
      emit(target_slot, axis, weight * (metric == Metric::kManhattan ? sign : difference));
    }
  }
};

// Writes the gradients of x and y, given the directions from x to y and back.
template <typename T>
void backpropagate(Cpu cpu, const Both<DistanceGradient<T>>& directions, bool is_deterministic);
template <typename T>
void backpropagate(const Cuda& cuda, const Both<DistanceGradient<T>>& directions,
                   bool is_deterministic);

}  // namespace pointops
