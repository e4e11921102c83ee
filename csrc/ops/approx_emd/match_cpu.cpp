// Writing a match and finding its cost: a task for each tile.

#include "ops/approx_emd/points_cpu.h"

#define POINTOPS_KERNELS "ops/approx_emd/match_simd.h"
#include "core/for_each_isa.h"

namespace pointops::emd {

template <typename T>
void expand(Cpu /*cpu*/, const Expansion<T>& expansion) {
  constexpr int kTile = 256;
  const int rows = expansion.rows.clouds.capacity;
  const int columns = expansion.columns.clouds.capacity;
  const int64_t down = ceil_div(rows, kTile);
  const int64_t across = ceil_div(columns, kTile);
  const int64_t cost = int64_t{kRounds} * std::min(rows, kTile) * std::min(columns, kTile);
  parallel_for(expansion.rows.clouds.count * down * across, cost, [&](int64_t tile) {
    const auto row = static_cast<int>(tile / across % down * kTile);
    const auto column = static_cast<int>(tile % across * kTile);
    POINTOPS_CURRENT_ISA(expand_tile(expansion, static_cast<int>(tile / across / down), row,
                                     std::min(kTile, rows - row), column,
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

template void expand(Cpu, const Expansion<float>&);
template void expand(Cpu, const Expansion<double>&);
template void match_cost(Cpu, const MatchCost<float>&);
template void match_cost(Cpu, const MatchCost<double>&);

}  // namespace pointops::emd
