// One launch solves every pair from start to finish. A team takes one pair after another, so the
// working memory is bounded by the size of the GPU, not of the batch.

#include "core/launch.cuh"
#include "ops/emd/transport/pair.h"
#include "ops/emd/transport/shortest_paths.cuh"

namespace pointops::transport {
namespace {

constexpr int kMaxThreads = 512;

__global__ void __launch_bounds__(kMaxThreads, 1)
    solve_pairs(const __grid_constant__ Problem problem, int blocks_per_team,
                TeamMemory* team_memories, char* memory, int64_t bytes) {
  const int number = blockIdx.x / blocks_per_team;
  const int teams = gridDim.x / blocks_per_team;
  GridTeam team(blocks_per_team, team_memories + number);
  for (int pair = number; pair < problem.clouds[kSources].count; pair += teams) {
    if (problem.skipped != nullptr && problem.skipped[pair]) continue;
    PairSolver<GridTeam>(team, problem, pair, Arena(memory + number * bytes)).solve();
  }
}

}  // namespace

void solve(const Cuda& cuda, const Problem& problem) {
  constexpr int kPointsPerBlock = 128;
  constexpr int kFewPoints = 1024;  // One block takes these, since its barriers are quicker.
  const int pairs = problem.clouds[kSources].count;
  if (pairs == 0) return;
  const int points = problem.clouds[kSources].capacity + problem.clouds[kSinks].capacity;
  const int64_t bytes = bytes_per_pair(problem);
  Grid grid =
      cooperative_grid(cuda, solve_pairs, INT_MAX, smaller(threads_for(points), kMaxThreads));
  const int teams =
      std::min<int64_t>({pairs, grid.blocks, larger<int64_t>(problem.max_bytes / bytes, 1)});
  const int blocks_per_team =
      points <= kFewPoints ? 1 : smaller<int>(grid.blocks / teams, points / kPointsPerBlock);
  grid.blocks = teams * blocks_per_team;

  auto* team_memories = cuda.scratch.take<TeamMemory>(teams);
  check_cuda(cudaMemsetAsync(team_memories, 0, teams * sizeof(TeamMemory), cuda.stream));
  launch(cuda, solve_pairs, grid, problem, blocks_per_team, team_memories,
         cuda.scratch.take<char>(teams * bytes), bytes);
}

}  // namespace pointops::transport
