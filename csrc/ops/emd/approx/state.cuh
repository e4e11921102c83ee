// The solver's working copy of a problem, and the kernels that set it up and read it out.
#pragma once

#include <algorithm>

#include "core/warp.cuh"
#include "ops/emd/approx/approx.h"
#include "ops/emd/approx/soa_clouds.cuh"

namespace pointops::emd {

constexpr int kX = 0;
constexpr int kY = 1;

// One side's points. A position is a rank in Hilbert order, and a slot an offset into these arrays,
// which are (B, N), or (B, D, N) where they take an axis.
template <typename T>
struct Points {
  static constexpr int kNotFinite = -1;

  Clouds<T> clouds;
  SoaClouds<T> soa;
  int* lengths;  // (B,), or kNotFinite.
  MassAndScaling<T>* mass_and_scaling;
  T* grads;  // The gradient so far, or null.
  // With dynamic dimensions, this many points cache their squared distances to the other cloud.
  int64_t cached_slots;
  T* cached_distances;

  __device__ int64_t slot(int pair, int position) const {
    return clouds.padded_slot(pair, position);
  }

  __device__ int64_t slot(int pair, int axis, int position) const {
    return (int64_t{pair} * clouds.dims + axis) * clouds.capacity + position;
  }

  __device__ const T* coordinates(int pair) const { return soa.of_pair(clouds, pair); }

  __device__ int original_index(int pair, int position) const {
    return SortedClouds<T>{clouds, soa.order}.index(pair, position);
  }
};

// The positions of the points of y that have mass at the start of a round.
struct ActiveList {
  int* positions;  // (B, M)
  int* counts;     // (B,)
};

template <typename T>
struct State {
  Problem<T> problem;
  Points<T> points[2];
  ActiveList active[2];  // For even and for odd rounds.
  T* costs;              // (B, M). Only with a cost.

  __device__ bool has_work(int pair) const {
    return points[kX].lengths[pair] > 0 && points[kY].lengths[pair] > 0;
  }
};

// A block takes one side of one pair.
template <typename T>
__global__ void __launch_bounds__(1024) initialize(const __grid_constant__ State<T> state) {
  wait_for_prior_grid();
  const int pair = blockIdx.x;
  const int side = blockIdx.y;
  const Points<T>& points = state.points[side];
  const int length = points.clouds.length(pair);
  const T mass = state.problem.starting_mass(length, state.points[1 - side].clouds.length(pair));
  const bool finite = points.soa.is_finite(points.clouds, pair);
  if (threadIdx.x == 0) points.lengths[pair] = finite ? length : Points<T>::kNotFinite;
  if (threadIdx.x == 0 && side == kY) state.active[0].counts[pair] = length;

  for (int position = threadIdx.x; position < length; position += blockDim.x) {
    const int64_t slot = points.slot(pair, position);
    points.mass_and_scaling[slot] = {mass, 0};
    if (side == kY) state.active[0].positions[slot] = position;
    if (side == kY && state.costs != nullptr) state.costs[slot] = 0;
  }
  const auto clear = [&](T* all, int rows) {
    for (int64_t i = threadIdx.x; i < points.slot(rows, 0) && all != nullptr; i += blockDim.x) {
      all[points.slot(pair, 0) * rows + i] = 0;
    }
  };
  clear(points.grads, points.clouds.dims);
  if (state.problem.cost != Cost::kNone) clear(state.problem.sides[side].scalings, kRounds);
}

// A pair's first block sums its loss. In the others, a thread scales one value of the gradient.
template <typename T>
__global__ void __launch_bounds__(1024) finalize(const __grid_constant__ State<T> state) {
  wait_for_prior_grid();
  const Points<T>& points = state.points[blockIdx.y];
  const Side<T>& side = state.problem.sides[blockIdx.y];
  const int dims = side.clouds.dims;
  const int pair = blockIdx.x % side.clouds.count;
  const int64_t tile = blockIdx.x / side.clouds.count;
  const int length = side.clouds.length(pair);
  const T scale = state.problem.loss_scale(pair, state.has_work(pair));

  if (tile > 0) {
    const int64_t value = (tile - 1) * blockDim.x + threadIdx.x;
    if (value >= int64_t{side.clouds.capacity} * dims) return;
    const int position = value / dims;
    const int axis = value % dims;
    const bool present = position < length;
    const int64_t index = present ? points.original_index(pair, position) : position;
    const T factor = scale * gradient_factor<T>(state.problem.cost);
    side.grads_of(pair)[index * dims + axis] =
        present ? points.grads[points.slot(pair, axis, position)] * factor : 0;
  } else if (state.problem.cost == Cost::kNone) {
    for (int i = threadIdx.x; i < length && isnan(scale); i += blockDim.x) {
      side.scalings_of(pair, 0)[i] = scale;
    }
  } else if (blockIdx.y == kY) {
    double cost = 0;
    for (int i = threadIdx.x; i < length; i += blockDim.x)
      cost += state.costs[points.slot(pair, i)];
    cost = block_sum(cost);
    if (threadIdx.x == 0) state.problem.losses[pair] = cost * scale;
  }
}

template <typename T>
Points<T> allocate_points(Scratch& scratch, const Problem<T>& problem, int side, SoaClouds<T> soa) {
  constexpr int64_t kCachedValues = (16 << 20) / sizeof(T);
  const Clouds<T>& clouds = problem.sides[side].clouds;
  const int others = std::max(problem.sides[1 - side].clouds.capacity, 1);
  const int64_t cached =
      has_static_dims(clouds.dims) ? 0 : std::min(clouds.slots(), kCachedValues / others);
  return {clouds,
          soa,
          scratch.take<int>(clouds.count),
          scratch.take<MassAndScaling<T>>(clouds.slots()),
          problem.with_grads() ? scratch.take<T>(clouds.slots() * clouds.dims) : nullptr,
          cached,
          cached > 0 ? scratch.take<T>(cached * others) : nullptr};
}

template <typename T>
State<T> allocate_state(Scratch& scratch, Problem<T> problem, const Both<SoaClouds<T>>& soa) {
  const Clouds<T>& y = problem.sides[kY].clouds;
  // With dynamic dimensions, the gradient is computed at the end from all rounds' scalings.
  for (Side<T>& side : problem.sides) {
    if (!has_static_dims(y.dims) && problem.with_grads())
      side.scalings = scratch.take<T>(side.clouds.slots() * kRounds);
  }
  const auto active = [&] {
    return ActiveList{scratch.take<int>(y.slots()), scratch.take<int>(y.count)};
  };
  return {problem,
          {allocate_points(scratch, problem, kX, soa[kX]),
           allocate_points(scratch, problem, kY, soa[kY])},
          {active(), active()},
          problem.cost != Cost::kNone ? scratch.take<T>(y.slots()) : nullptr};
}

}  // namespace pointops::emd
