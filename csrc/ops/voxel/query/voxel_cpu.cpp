// The voxel query on the CPU.

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/interrupt.h"
#include "ops/voxel/query/sorted_grid.h"

#define POINTOPS_KERNELS "ops/voxel/query/query_simd.h"
#include "core/for_each_isa.h"

namespace pointops::voxel {

void build(Cpu /*cpu*/, const BuildArgs& args) {
  const SparseGrid& grid = args.grid;
  std::fill_n(grid.runs.entries, grid.runs.slots, KeyedRun{});
  std::fill_n(grid.points, args.count, -1);
  index_serially(args.count, grid.points, [&](int point) { return args.insert(point); });
}

template <typename Grid, typename T>
void query(Cpu /*cpu*/, const Grid& grid, const Query<T>& query) {
  constexpr int kQueriesPerTask = 64;
  const Window window = Window::largest(grid.shape, query.range);
  const int64_t cost = 1000 + window.rows() * window.x.count;
  parallel_for(ceil_div(query.queries, kQueriesPerTask), kQueriesPerTask * cost, [&](int64_t task) {
    const int begin = static_cast<int>(task) * kQueriesPerTask;
    POINTOPS_CURRENT_ISA(
        query_range(grid, query, begin, std::min(begin + kQueriesPerTask, query.queries)));
  });
}

template void query(Cpu, const SparseGrid&, const Query<float>&);
template void query(Cpu, const SparseGrid&, const Query<double>&);
template void query(Cpu, const SortedGrid&, const Query<float>&);
template void query(Cpu, const SortedGrid&, const Query<double>&);
template void query(Cpu, const DenseGrid&, const Query<float>&);
template void query(Cpu, const DenseGrid&, const Query<double>&);

}  // namespace pointops::voxel
