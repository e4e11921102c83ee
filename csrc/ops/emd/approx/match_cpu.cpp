// Writing a match and finding its cost: a task for each tile.

#include "ops/emd/approx/points_cpu.h"

#define POINTOPS_KERNELS "ops/emd/approx/match_simd.h"
#include "core/for_each_isa.h"

namespace pointops::emd {

template <typename T>
void write_match(Cpu /*cpu*/, const DenseMatch<T>& dense) {
  constexpr int kTile = 256;
  const int rows = dense.rows.clouds.capacity;
  const int columns = dense.columns.clouds.capacity;
  const int64_t row_tiles = ceil_div(rows, kTile);
  const int64_t column_tiles = ceil_div(columns, kTile);
  const int64_t cost = int64_t{kRounds} * std::min(rows, kTile) * std::min(columns, kTile);
  parallel_for(dense.rows.clouds.count * row_tiles * column_tiles, cost, [&](int64_t tile) {
    const auto row = static_cast<int>(tile / column_tiles % row_tiles * kTile);
    const auto column = static_cast<int>(tile % column_tiles * kTile);
    POINTOPS_CURRENT_ISA(write_match_tile(dense, static_cast<int>(tile / column_tiles / row_tiles),
                                          row, std::min(kTile, rows - row), column,
                                          std::min(kTile, columns - column)));
  });
}

template <typename T>
void match_cost(Cpu /*cpu*/, const MatchCost<T>& problem) {
  constexpr int kTile = MatchCost<T>::kTile;
  const int64_t cost = int64_t{problem.x.dims} * std::min(problem.x.capacity, kTile) *
                       std::min(problem.y.capacity, kTile);
  parallel_for(problem.tile_count(), cost,
               [&](int64_t tile) { POINTOPS_CURRENT_ISA(cost_of_tile(problem, tile)); });
}

template void write_match(Cpu, const DenseMatch<float>&);
template void write_match(Cpu, const DenseMatch<double>&);
template void match_cost(Cpu, const MatchCost<float>&);
template void match_cost(Cpu, const MatchCost<double>&);

}  // namespace pointops::emd
