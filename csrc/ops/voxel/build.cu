// Builds the sparse index in three steps: mark the cells, give each run its stretch of the list,
// and fill the list. Where runs land varies from build to build; what a query finds does not.

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/voxel/voxel.h"

namespace pointops::voxel {
namespace {

__global__ void mark_cell(const __grid_constant__ Build build, int* listed) {
  const int64_t point = thread_index();
  if (point >= build.count) return;
  if (point == 0) *listed = 0;
  const SparseGrid& grid = build.grid;
  grid.points[point] = build.count;
  const auto [key, cell] = build.voxel(point);
  for (uint32_t slot = grid.first_slot(key);; slot = grid.next_slot(slot)) {
    const auto found =
        atomicCAS(reinterpret_cast<unsigned long long*>(&grid.runs[slot].key), 0, key);
    if (found != 0 && found != key) continue;
    atomicOr(&grid.runs[slot].bits, 1U << cell);
    return;
  }
}

// A block claims room for all its runs with one atomic.
__global__ void __launch_bounds__(1024)
    place_run(const __grid_constant__ SparseGrid grid, int* listed) {
  __shared__ int start;
  wait_for_prior_grid();
  const int64_t slot = thread_index();
  const int cells = slot < grid.slots ? __popc(grid.runs[slot].bits) : 0;
  const auto [before, total] = block_exclusive_scan(cells);
  if (threadIdx.x == 0) start = atomicAdd(listed, total);
  __syncthreads();
  if (cells > 0) grid.runs[slot].first = start + before;
}

__global__ void list_point(const __grid_constant__ Build build) {
  wait_for_prior_grid();
  const int64_t point = thread_index();
  if (point >= build.count) return;
  const auto [key, cell] = build.voxel(point);
  atomicMin(&build.grid.points[build.grid.find(key).place_of(cell)], static_cast<int>(point));
}

}  // namespace

void build(const Cuda& cuda, const Build& build) {
  if (build.count == 0) return;
  constexpr int kThreads = kWarpSize * kWarpSize;
  int* listed = cuda.scratch.take<int>(1);
  launch(cuda, mark_cell, thread_per_item(build.count), build, listed);
  launch(cuda, place_run, Grid{ceil_div(int64_t{build.grid.slots}, kThreads), kThreads}.dependent(),
         build.grid, listed);
  launch(cuda, list_point, thread_per_item(build.count).dependent(), build);
}

}  // namespace pointops::voxel
