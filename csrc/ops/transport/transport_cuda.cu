// One launch solves every pair from start to finish. A team takes one pair after another, so the
// working memory is bounded by the size of the GPU, not of the batch.

#include "core/launch.cuh"
#include "ops/transport/cluster_team.cuh"
#include "ops/transport/pair.h"

namespace pointops::transport {
namespace {

constexpr int kMaxThreads = 512;

__global__ void __launch_bounds__(kMaxThreads, 1)
    solve_pairs(const __grid_constant__ Problem problem, int cluster, char* memory, int64_t bytes) {
  ClusterTeam team(cluster);
  const int number = blockIdx.x / cluster;
  for (int pair = number; pair < problem.clouds[kSources].count; pair += gridDim.x / cluster) {
    PairSolver<ClusterTeam>(team, problem, pair, Arena(memory + number * bytes)).solve();
  }
  team.sync();
}

}  // namespace

void solve(const Cuda& cuda, const Problem& problem) {
  const int pairs = problem.clouds[kSources].count;
  if (pairs == 0) return;
  const int points = problem.clouds[kSources].capacity + problem.clouds[kSinks].capacity;
  const int threads = smaller(threads_for(points), kMaxThreads);
  const int teams = smaller(pairs, multiprocessor_count() * (kMaxThreads / threads));
  // Some multiprocessors are of no use to large clusters, so a few are left over.
  const int room = multiprocessor_count() * 7 / 8 / teams;
  const int cluster = larger(1, smaller(smaller(room, points / threads), max_cluster_size(cuda)));
  const int64_t bytes = bytes_per_pair(problem);
  launch(cuda, solve_pairs, {teams * cluster, threads, 1, 0, cluster}, problem, cluster,
         cuda.scratch.take<char>(teams * bytes), bytes);
}

}  // namespace pointops::transport
