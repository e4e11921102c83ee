// Fits a lattice to the points on the device, so that the host need not wait for their extremes.
#pragma once

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/voxel/voxelize/voxelize.h"

namespace pointops::voxelization {

template <typename T>
__device__ Extremes<T> warp_union(Extremes<T> own) {
  for (int axis = 0; axis < 3; ++axis) {
    own.least[axis] = warp_min(own.least[axis]);
    own.most[axis] = warp_max(own.most[axis]);
  }
  return own;
}

// Threads stride over the points, and each warp writes the extremes of those that it saw.
template <typename T>
__global__ void find_extremes(const T* points, int total, Extremes<T>* of_warps) {
  Extremes<T> own;
  for (int64_t i = thread_index(); i < total; i += gridDim.x * blockDim.x) {
    const T point[3] = {points[3 * i], points[3 * i + 1], points[3 * i + 2]};
    if (is_finite(point, 3)) own.add(point, point);
  }
  own = warp_union(own);
  if (lane_index() == 0) of_warps[thread_index() / kWarpSize] = own;
}

// One warp.
template <typename T>
__global__ void fit_to_extremes(const Extremes<T>* of_warps, int warps, const Lattice<T> given,
                                Lattice<T>* fitted) {
  wait_for_prior_grid();
  Extremes<T> own;
#pragma unroll 8
  for (int i = lane_index(); i < warps; i += kWarpSize)
    own.add(of_warps[i].least, of_warps[i].most);
  own = warp_union(own);
  if (lane_index() == 0) *fitted = own.fit(given);
}

// Returns device memory.
template <typename T>
const Lattice<T>* fit_lattice(const Cuda& cuda, const Voxelization<T>& job) {
  constexpr int kThreads = 256;
  constexpr int kMaxBlocks = 256;
  const auto total = static_cast<int>(job.clouds.slots());
  const Grid grid{smaller(ceil_div(total, kThreads), kMaxBlocks), kThreads};
  const int warps = grid.blocks * (kThreads / kWarpSize);
  auto* of_warps = cuda.scratch.take<Extremes<T>>(warps);
  auto* fitted = cuda.scratch.take<Lattice<T>>(1);
  launch(cuda, find_extremes<T>, grid, job.clouds.points, total, of_warps);
  launch(cuda, fit_to_extremes<T>, Grid{1, kWarpSize}.dependent(), of_warps, warps, job.lattice,
         fitted);
  return fitted;
}

}  // namespace pointops::voxelization
