// Builds the sparse index (see voxel.h) in three kernels:
//
//   insert_cells        a thread for each point inserts its run and sets its cell's occupancy bit
//   allocate_segments   a thread for each slot reserves a segment of `points` for its run
//   scatter_points      a thread for each point writes its index there; the lowest in a cell wins
//
// Slots and offsets depend on timing, but the results of queries do not.

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/voxel/query/voxel.h"

namespace pointops::voxel {
namespace {

__global__ void insert_cells(const __grid_constant__ BuildArgs args, int* allocated) {
  const int64_t point = thread_index();
  if (point >= args.count) return;
  if (point == 0) *allocated = 0;
  const SparseGrid& grid = args.grid;
  grid.points[point] = args.count;  // Above every index, for the atomicMin of `scatter_points`.
  const auto [key, cell] = args.voxel(point);
  atomicOr(&grid.runs.insert(key).occupancy, 1U << cell);
}

// A block-wide prefix sum lets one atomic add allocate for all of the block's runs.
__global__ void __launch_bounds__(1024)
    allocate_segments(const __grid_constant__ SparseGrid grid, int* allocated) {
  __shared__ int start;
  wait_for_prior_grid();
  const int64_t slot = thread_index();
  const int cells = slot < grid.runs.slots ? __popc(grid.runs.entries[slot].occupancy) : 0;
  const auto [before, total] = block_exclusive_scan(cells);
  if (threadIdx.x == 0) start = atomicAdd(allocated, total);
  __syncthreads();
  if (cells > 0) grid.runs.entries[slot].offset = start + before;
}

__global__ void scatter_points(const __grid_constant__ BuildArgs args) {
  wait_for_prior_grid();
  const int64_t point = thread_index();
  if (point >= args.count) return;
  const auto [key, cell] = args.voxel(point);
  atomicMin(&args.grid.points[args.grid.runs.find(key).offset_of(cell)], static_cast<int>(point));
}

}  // namespace

void build(const Cuda& cuda, const BuildArgs& args) {
  if (args.count == 0) return;
  constexpr int kThreads = kWarpSize * kWarpSize;
  int* allocated = cuda.scratch.take<int>(1);
  launch(cuda, insert_cells, thread_per_item(args.count), args, allocated);
  launch(cuda, allocate_segments,
         Grid{ceil_div(int64_t{args.grid.runs.slots}, kThreads), kThreads}.dependent(), args.grid,
         allocated);
  launch(cuda, scatter_points, thread_per_item(args.count).dependent(), args);
}

}  // namespace pointops::voxel
