// Builds the voxel query's sparse index.

#include "ops/voxel/query/voxel.h"
#include "ops/voxel/runs.cuh"

namespace pointops::voxel {
namespace {

__global__ void __launch_bounds__(kResidentThreads, 1)
    index_points(const __grid_constant__ BuildArgs args, const Indexing indexing) {
  indexing.build([&](int point) { return args.insert(point); }, [] {});
}

}  // namespace

void build(const Cuda& cuda, const BuildArgs& args) {
  const SparseGrid& grid = args.grid;
  const Indexing indexing(cuda, args.count, grid.runs.entries, grid.runs.slots * sizeof(KeyedRun),
                          grid.points);
  launch(cuda, index_points, indexing.grid(cuda), args, indexing);
}

}  // namespace pointops::voxel
