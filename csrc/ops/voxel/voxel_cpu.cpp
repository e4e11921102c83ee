// The CPU kernels.

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "ops/voxel/voxel.h"

#define POINTOPS_KERNELS "ops/voxel/query_simd.h"
#include "core/for_each_isa.h"

namespace pointops::voxel {

void build(Cpu /*cpu*/, const Build& build) {
  const SparseGrid& grid = build.grid;
  for (int point = 0; point < build.count; ++point) {
    const auto [key, cell] = build.voxel(point);
    uint32_t slot = grid.first_slot(key);
    while (grid.runs[slot].key != 0 && grid.runs[slot].key != key) slot = grid.next_slot(slot);
    grid.runs[slot].key = key;
    grid.runs[slot].bits |= 1U << cell;
  }
  int listed = 0;
  for (uint32_t slot = 0; slot < grid.slots; ++slot) {
    grid.runs[slot].first = listed;
    listed += count_bits(grid.runs[slot].bits);
  }
  // Backwards, so that a voxel keeps its lowest index.
  for (int point = build.count - 1; point >= 0; --point) {
    const auto [key, cell] = build.voxel(point);
    grid.points[grid.find(key).place_of(cell)] = point;
  }
}

template <typename Grid, typename T>
void query(Cpu /*cpu*/, const Grid& grid, const Query<T>& query) {
  constexpr int kQueriesPerTask = 64;
  constexpr int64_t kCostPerQuery = 1000;
  parallel_for(ceil_div(query.queries, kQueriesPerTask), kQueriesPerTask * kCostPerQuery,
               [&](int64_t task) {
                 const int begin = static_cast<int>(task) * kQueriesPerTask;
                 POINTOPS_CURRENT_ISA(
                     answer(grid, query, begin, std::min(begin + kQueriesPerTask, query.queries)));
               });
}

template void query(Cpu, const SparseGrid&, const Query<float>&);
template void query(Cpu, const SparseGrid&, const Query<double>&);
template void query(Cpu, const DenseGrid&, const Query<float>&);
template void query(Cpu, const DenseGrid&, const Query<double>&);

}  // namespace pointops::voxel
