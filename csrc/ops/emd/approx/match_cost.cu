// The cost of a given match, and its gradients. A warp owns a tile of the match, and a lane four of
// its columns. The warp loops over the rows: a column's gradient accumulates in its lane, and a
// row's is reduced across the warp.

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/emd/approx/math.cuh"

namespace pointops::emd {
namespace {

constexpr int kWarps = 4;
constexpr int kColumnsPerLane = MatchCost<float>::kTile / kWarpSize;
constexpr int kRowsAtOnce = 4;  // Rows loaded before any is used, to hide memory latency.

// A point of y and its gradient: in registers for static dimensions, otherwise in global memory.
// `grad` is null for a column past the edge.
template <typename T, int kDims>
class Column {
 public:
  __device__ void begin(const T* point, T* grad, int /*dims*/) {
    grad_ = grad;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) coords_[axis] = finite_or_nan(point[axis]);
  }
  __device__ T coordinate(int axis) const { return coords_[axis]; }
  __device__ void add(int axis, T value) { sums_[axis] += value; }
  __device__ void end() const {
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) {
      if (grad_ != nullptr) grad_[axis] = sums_[axis];
    }
  }

 private:
  T* grad_;
  T coords_[kDims];
  T sums_[kDims] = {};
};

template <typename T>
class Column<T, kDynamicDims> {
 public:
  __device__ void begin(const T* point, T* grad, int dims) {
    point_ = point;
    grad_ = grad;
    for (int axis = 0; axis < dims && grad != nullptr; ++axis) grad[axis] = 0;
  }
  __device__ T coordinate(int axis) const { return finite_or_nan(point_[axis]); }
  __device__ void add(int axis, T value) {
    if (grad_ != nullptr) grad_[axis] += value;
  }
  __device__ void end() const {}

 private:
  const T* point_;
  T* grad_;
};

// Returns the lane's share of the row's cost.
template <Cost kCost, typename T, int kDims>
__device__ T add_row(const T* point, T* grad, int dims, const T (&weights)[kColumnsPerLane],
                     Column<T, kDims> (&columns)[kColumnsPerLane]) {
  constexpr int kUnroll = kDims == kDynamicDims ? 1 : kDims;
  T squared[kColumnsPerLane] = {};
#pragma unroll kUnroll
  for (int axis = 0; axis < dims; ++axis) {
    const T own = finite_or_nan(__ldg(point + axis));
#pragma unroll
    for (int c = 0; c < kColumnsPerLane; ++c) {
      squared[c] = add_axis(squared[c], own - columns[c].coordinate(axis));
    }
  }
  T cost = 0;
  T grad_weights[kColumnsPerLane];
#pragma unroll
  for (int c = 0; c < kColumnsPerLane; ++c) {
    const T grad_weight = gradient_weight<kCost>(weights[c], squared[c]);
    cost += grad_weight * squared[c];
    grad_weights[c] = grad_weight * gradient_factor<T>(kCost);
  }
#pragma unroll kUnroll
  for (int axis = 0; axis < dims; ++axis) {
    const T own = finite_or_nan(__ldg(point + axis));
    T sum = 0;
#pragma unroll
    for (int c = 0; c < kColumnsPerLane; ++c) {
      const T part = grad_weights[c] * (own - columns[c].coordinate(axis));
      sum += part;
      columns[c].add(axis, -part);
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) grad[axis] = sum;
  }
  return cost;
}

template <typename T, int kDims, Cost kCost>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    cost_of_tile(const __grid_constant__ MatchCost<T> problem) {
  const int64_t number = thread_index() / kWarpSize;
  if (number >= problem.tile_count()) return;
  const auto tile = problem.tile(number);
  const int dims = kDims == kDynamicDims ? problem.x.dims : kDims;

  Column<T, kDims> columns[kColumnsPerLane];
#pragma unroll
  for (int c = 0; c < kColumnsPerLane; ++c) {
    const int column = c * kWarpSize + lane_index();
    columns[c].begin(problem.y.point(tile.pair, tile.first_column + min(column, tile.columns - 1)),
                     column < tile.columns ? tile.y_grads + int64_t{column} * dims : nullptr, dims);
  }

  const T* points = problem.x.point(tile.pair, tile.first_row);
  T cost = 0;
  for (int first = 0; first < tile.rows; first += kRowsAtOnce) {
    T weights[kRowsAtOnce][kColumnsPerLane];
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      const T* row = tile.match + int64_t{first + r} * problem.y.capacity + lane_index();
#pragma unroll
      for (int c = 0; c < kColumnsPerLane; ++c) {
        const bool inside = first + r < tile.rows && c * kWarpSize + lane_index() < tile.columns;
        weights[r][c] = inside ? __ldcs(row + c * kWarpSize) : 0;
      }
    }
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      if (first + r >= tile.rows) break;
      const int64_t offset = int64_t{first + r} * dims;
      cost += add_row<kCost>(points + offset, tile.x_grads + offset, dims, weights[r], columns);
    }
  }
#pragma unroll
  for (const auto& column : columns) column.end();
  cost = warp_sum(cost);
  if (lane_index() == 0) problem.costs[number] = cost;
}

}  // namespace

template <typename T>
void match_cost(const Cuda& cuda, const MatchCost<T>& problem) {
  with_dims(problem.x.dims, [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    launch(cuda,
           problem.cost == Cost::kSquared ? cost_of_tile<T, kDims, Cost::kSquared>
                                          : cost_of_tile<T, kDims, Cost::kEuclidean>,
           {ceil_div(problem.tile_count(), kWarps), kWarps * kWarpSize}, problem);
  });
}

template void match_cost(const Cuda&, const MatchCost<float>&);
template void match_cost(const Cuda&, const MatchCost<double>&);

}  // namespace pointops::emd
