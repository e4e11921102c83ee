// Exact nearest neighbours between the clouds of a pair, and the Chamfer loss made of them.
#pragma once

#include <algorithm>

#include "common/backend.h"
#include "common/clouds.h"

namespace pointops::chamfer {

// A route is what the backward pass needs to know of a query: its neighbour's index, or one of
// these. It is kept apart from the indices that callers get, which they are free to edit.
constexpr int kIdle = -1;       // Padding, or the other cloud is empty.
constexpr int kNonFinite = -2;  // The query is not finite, or no target is.

constexpr int kNotFound = std::numeric_limits<int>::max();

// A candidate neighbour. The nearer one wins, then the lower index; NaN never does.
template <typename T>
struct Candidate {
  T distance;
  int index;

  POINTOPS_INLINE static Candidate none() { return {kInfinity<T>, kNotFound}; }

  POINTOPS_INLINE bool beats(const Candidate& other) const {
    return (distance < other.distance) | ((distance == other.distance) & (index < other.index));
  }

  POINTOPS_INLINE void keep_better(const Candidate& other) {
    if (other.beats(*this)) *this = other;
  }
};

// A search from one side of every pair to the other. Results are (B, queries.capacity).
template <typename T>
struct Direction {
  Clouds<T> queries;
  Clouds<T> targets;
  T* distances;      // 0 where idle, NaN where not finite.
  int64_t* indices;  // -1 in both cases. Null when not wanted, as are the routes.
  int* routes;

  POINTOPS_INLINE void store(int pair, int query, Candidate<T> best) const {
    if (query >= queries.length(pair) || targets.length(pair) == 0) {
      best = {0, kIdle};
    } else if (best.index == kNotFound) {
      best = {kNaN<T>, kNonFinite};
    }
    const int64_t slot = queries.slot(pair, query);
    distances[slot] = best.distance;
    if (routes != nullptr) routes[slot] = best.index;
    if (indices != nullptr) indices[slot] = best.index < 0 ? -1 : best.index;
  }
};

template <typename T>
struct Search {
  Direction<T> directions[2];  // From x to y, and back.
  int direction_count;         // With 1, the way back has its clouds but no results.
  Norm norm;

  int largest_query() const {
    return std::max(directions[0].queries.capacity,
                    directions[direction_count - 1].queries.capacity);
  }

  int largest_target() const {
    return std::max(directions[0].targets.capacity,
                    directions[direction_count - 1].targets.capacity);
  }
};

// Runs the search that it was prepared for, or one with other picks of the same clouds. It keeps
// what it knows of the clouds in the backend's scratch memory.
template <typename Backend, typename T>
using Searcher = std::function<void(const Backend&, const Search<T>&)>;

template <typename T>
Searcher<Cpu, T> prepare(Cpu cpu, const Search<T>& search);
template <typename T>
Searcher<Cuda, T> prepare(const Cuda& cuda, const Search<T>& search);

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
      const T* distances = direction.distances + direction.queries.slot(pair, 0);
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
    const int route = routes == nullptr ? kIdle : routes[queries.slot(pair, query)];
    if (route == kIdle) return;
    POINTOPS_DEVICE_ASSERT(kNonFinite <= route && route < targets.capacity && targets.capacity > 0,
                           "pointops: a neighbour's index is out of range");
    T weight = factor * weights[pair * pair_stride + query * query_stride];
    if (weight == 0) return;
    if (averaged) weight /= static_cast<T>(queries.length(pair));
    if (route == kNonFinite) weight = kNaN<T>;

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
