// One launch for each step, with blockIdx.y as the direction. Targets' gradients add atomically.

#include <algorithm>

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/neighbors/gradient.h"

namespace pointops {
namespace {

// 2^lane_bits consecutive threads serve one query.
template <typename T, bool kToTargets>
__global__ void backpropagate_step(const __grid_constant__ Both<DistanceGradient<T>> directions,
                                   int lane_bits) {
  wait_for_prior_grid();
  const DistanceGradient<T>& direction = directions[blockIdx.y];
  const int64_t tile = thread_index() >> lane_bits;
  if (tile >= direction.queries.tiles(0)) return;
  const auto [pair, query] = direction.queries.tile(static_cast<int>(tile), 0);
  if (query >= direction.queries.extent(pair)) return;
  const int lanes = 1 << lane_bits;
  const Axes axes{static_cast<int>(threadIdx.x) & (lanes - 1), lanes};
  if constexpr (kToTargets) {
    direction.add_target_grads(pair, query, axes, [](T* sum, T term) { atomicAdd(sum, term); });
  } else {
    direction.write_query_grad(pair, query, axes);
  }
}

}  // namespace

template <typename T>
void backpropagate(const Cuda& cuda, const Both<DistanceGradient<T>>& directions) {
  const Clouds<T>& x = directions[0].queries;
  const Clouds<T>& y = directions[1].queries;
  // With a lane for each axis, loads and atomics coalesce. A few axes of one neighbour are too
  // little work to share.
  const bool shares_axes = x.dims > 4 || directions[0].k > 1;
  const int lane_bits = shares_axes ? bits_for(smaller(x.dims, kWarpSize)) : 0;
  const Grid grid = thread_per_item(std::max(x.tiles(0), y.tiles(0)) << lane_bits, 2);
  launch(cuda, backpropagate_step<T, false>, grid, directions, lane_bits);
  launch(cuda, backpropagate_step<T, true>, grid.dependent(), directions, lane_bits);
}

template void backpropagate(const Cuda&, const Both<DistanceGradient<float>>&);
template void backpropagate(const Cuda&, const Both<DistanceGradient<double>>&);

}  // namespace pointops
