// The solver's working copy of a problem, and the kernels that set it up and read it out.
#pragma once

#include <algorithm>

#include "approx_emd/approx_emd.h"
#include "common/curve.h"
#include "common/launch.cuh"
#include "common/warp.cuh"

namespace pointops::emd {

constexpr int kX = 0;
constexpr int kY = 1;

// Clouds in curve order, shared by all pairs that pick them.
template <typename T>
struct Columns {
  SortedClouds<T> sorted;
  T* coordinates;  // (sources, D, N)

  __device__ T* of_pair(int pair) const {
    const Clouds<T>& clouds = sorted.clouds;
    return coordinates + clouds.slot(clouds.source(pair), 0) * clouds.dims;
  }
};

template <typename T>
__global__ void gather(const __grid_constant__ Both<Columns<T>> both) {
  const Columns<T>& columns = both[blockIdx.y];
  const Clouds<T>& clouds = columns.sorted.clouds;
  if (thread_index() >= clouds.slots()) return;
  const int cloud = static_cast<int>(thread_index()) / clouds.capacity;
  const int position = static_cast<int>(thread_index()) % clouds.capacity;
  if (position >= clouds.length(cloud)) return;
  const T* point = columns.sorted.point(cloud, position);
  T* to = columns.of_pair(cloud) + position;
  for (int axis = 0; axis < clouds.dims; ++axis) to[clouds.slot(axis, 0)] = __ldg(point + axis);
}

template <typename T>
Both<Columns<T>> gather_columns(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y) {
  constexpr int kTooFewToSort = 256;
  const bool sorts = x.capacity > kTooFewToSort && y.capacity > kTooFewToSort && x.count > 0;
  const Both<const int*> orders = sorts ? sort_along_curve(cuda, x, y) : Both<const int*>{};
  const Both<Columns<T>> both{{{{x, orders[kX]}, cuda.scratch.take<T>(x.slots() * x.dims)},
                               {{y, orders[kY]}, cuda.scratch.take<T>(y.slots() * y.dims)}}};
  launch(cuda, gather<T>, thread_each(std::max(x.slots(), y.slots()), 2), both);
  return both;
}

// One side's points, in curve order. Arrays are (B, N), or (B, D, N) where they take an axis.
template <typename T>
struct Points {
  static constexpr int kNotFinite = -1;

  int capacity;
  int dims;
  Columns<T> columns;
  int* lengths;  // (B,), or kNotFinite.
  Holding<T>* holdings;
  T* pulls;  // The gradient so far, or null.

  __device__ int64_t slot(int pair, int position) const {
    return int64_t{pair} * capacity + position;
  }

  __device__ int64_t slot(int pair, int axis, int position) const {
    return (int64_t{pair} * dims + axis) * capacity + position;
  }

  __device__ int given_index(int pair, int position) const {
    return columns.sorted.index(pair, position);
  }
};

// The positions of the points of y that have mass at the start of a round.
struct Active {
  int* positions;  // (B, M)
  int* counts;     // (B,)
};

template <typename T>
struct State {
  Problem<T> problem;
  Points<T> points[2];
  Active active[2];  // For even and for odd rounds.
  T* costs;          // (B, M). Only with a cost.

  __device__ bool has_work(int pair) const {
    return points[kX].lengths[pair] > 0 && points[kY].lengths[pair] > 0;
  }
};

// A block takes one side of one pair, here and below.
template <typename T>
__global__ void __launch_bounds__(1024) start(const __grid_constant__ State<T> state) {
  const int pair = blockIdx.x;
  const int side = blockIdx.y;
  const Points<T>& points = state.points[side];
  const Clouds<T>& clouds = state.problem.sides[side].clouds;
  const int length = clouds.length(pair);
  const T mass =
      state.problem.starting_mass(length, state.problem.sides[1 - side].clouds.length(pair));
  const bool with_cost = state.problem.cost != Cost::kNone;

  const T* coordinates = points.columns.of_pair(pair);
  bool finite = true;
  for (int position = threadIdx.x; position < length; position += blockDim.x) {
    for (int axis = 0; axis < clouds.dims; ++axis) {
      finite &= isfinite(__ldg(coordinates + points.slot(axis, position)));
      if (points.pulls != nullptr) points.pulls[points.slot(pair, axis, position)] = 0;
    }
    const int64_t slot = points.slot(pair, position);
    points.holdings[slot] = {mass, 0};
    if (side == kY) state.active[0].positions[slot] = position;
    if (side == kY && with_cost) state.costs[slot] = 0;
  }
  finite = __syncthreads_and(finite);
  if (threadIdx.x > 0) return;
  points.lengths[pair] = finite ? length : Points<T>::kNotFinite;
  if (side == kY) state.active[0].counts[pair] = length;
}

template <typename T>
__global__ void __launch_bounds__(1024) finish(const __grid_constant__ State<T> state) {
  const int pair = blockIdx.x;
  const Points<T>& points = state.points[blockIdx.y];
  const Side<T>& side = state.problem.sides[blockIdx.y];
  const int length = side.clouds.length(pair);
  const int x_length = state.points[kX].lengths[pair];
  const int y_length = state.points[kY].lengths[pair];
  T scale = kNaN<T>;
  if (state.has_work(pair)) scale = T{1} / max(x_length, y_length);
  if (x_length == 0 || y_length == 0) scale = 0;

  if (state.problem.cost == Cost::kNone) {
    for (int i = threadIdx.x; i < length && isnan(scale); i += blockDim.x) {
      side.potentials_of(pair, 0)[i] = scale;
    }
    return;
  }

  const T grad_scale = scale * gradient_factor<T>(state.problem.cost);
  double cost = 0;
  for (int position = threadIdx.x; position < points.capacity; position += blockDim.x) {
    const bool present = position < length;
    if (present && blockIdx.y == kY) cost += __ldg(&state.costs[points.slot(pair, position)]);
    if (side.grads == nullptr) continue;
    const int index = present ? points.given_index(pair, position) : position;
    T* grad = side.grads_of(pair) + int64_t{index} * points.dims;
    for (int axis = 0; axis < points.dims; ++axis) {
      grad[axis] =
          present ? __ldg(&points.pulls[points.slot(pair, axis, position)]) * grad_scale : 0;
    }
  }
  cost = block_sum(cost);
  if (threadIdx.x == 0 && blockIdx.y == kY) state.problem.losses[pair] = cost * scale;
}

template <typename T>
State<T> allocate_state(Scratch& scratch, const Problem<T>& problem, const Both<Columns<T>>& both) {
  const Clouds<T>& y = problem.sides[kY].clouds;
  const auto points = [&](int side) {
    const Clouds<T>& clouds = problem.sides[side].clouds;
    return Points<T>{
        clouds.capacity,
        clouds.dims,
        {{clouds, both[side].sorted.order}, both[side].coordinates},
        scratch.take<int>(clouds.count),
        scratch.take<Holding<T>>(clouds.slots()),
        problem.with_grads() ? scratch.take<T>(clouds.slots() * clouds.dims) : nullptr};
  };
  const auto active = [&] {
    return Active{scratch.take<int>(y.slots()), scratch.take<int>(y.count)};
  };
  return {problem,
          {points(kX), points(kY)},
          {active(), active()},
          problem.cost != Cost::kNone ? scratch.take<T>(y.slots()) : nullptr};
}

}  // namespace pointops::emd
