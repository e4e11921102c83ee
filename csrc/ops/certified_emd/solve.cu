// One launch solves every pair from start to finish, with the state in shared memory if it fits.
// For float32 clouds a second launch retries with float64 prices; its blocks return at once for
// pairs that have converged.

#include "core/launch.cuh"
#include "ops/certified_emd/block_team.cuh"
#include "ops/certified_emd/pair.h"

namespace pointops::certified {
namespace {

template <typename T, typename R, int kDims, bool kInShared>
__global__ void __launch_bounds__(1024, 1) solve_pair(const __grid_constant__ Problem<T> problem,
                                                      int cluster, char* memory, int64_t bytes) {
  extern __shared__ __align__(16) char shared[];
  const int pair = blockIdx.x / cluster;
  if (!std::is_same_v<T, R> && problem.converged[pair]) return;
  BlockTeam<kInShared> team(cluster, bytes);
  PairSolver<BlockTeam<kInShared>, T>(team, problem, pair)
      .template solve<R, kDims>(kInShared ? shared : memory + blockIdx.x * bytes);
}

// Gives each pair the largest cluster with which all pairs are still resident at once.
template <typename Kernel>
Grid in_clusters(const Cuda& cuda, Kernel kernel, Grid single, int points) {
  constexpr int kPointsPerBlock = 64;
  constexpr int kMoreBlocksThanAnyGpuRuns = 512;
  if (single.blocks == 0) return single;
  const int64_t max_size =
      smaller<int64_t>(points / kPointsPerBlock, kMoreBlocksThanAnyGpuRuns / single.blocks);
  for (int size = smaller<int64_t>(max_size, max_cluster_size(cuda)); size > 1; --size) {
    const Grid grid{single.blocks * size, single.threads, 1, single.shared_bytes, size};
    int resident = 0;
    check_cuda(
        cudaOccupancyMaxActiveClusters(&resident, kernel, LaunchConfig(cuda, kernel, grid).get()));
    if (resident >= single.blocks) return grid;
  }
  return single;
}

template <typename R, int kDims, typename T>
void solve_with_prices(const Cuda& cuda, const Problem<T>& problem) {
  const Clouds<T>& x = problem.x.clouds;
  const int64_t bytes = State<R, kDims>::bytes(x.capacity, x.dims);
  auto kernel = solve_pair<T, R, kDims, false>;
  Grid grid{x.count, threads_for(int64_t{4} * x.capacity)};
  if constexpr (std::is_same_v<R, float>) {
    if (bytes <= max_dynamic_shared_bytes(solve_pair<T, R, kDims, true>)) {
      kernel = solve_pair<T, R, kDims, true>;
      grid.shared_bytes = bytes;
    }
  }
  if (std::is_same_v<T, R>) grid = in_clusters(cuda, kernel, grid, x.capacity);
  char* memory = grid.shared_bytes > 0 ? nullptr : cuda.scratch.take<char>(grid.blocks * bytes);
  launch(cuda, kernel, grid, problem, grid.cluster, memory, bytes);
}

}  // namespace

template <typename T>
void solve(const Cuda& cuda, const Problem<T>& problem) {
  if constexpr (std::is_same_v<T, float>) {
    with_constant<3, 4, kDynamicDims>(larger(problem.x.clouds.dims, 3), [&](auto dims) {
      solve_with_prices<float, decltype(dims)::value>(cuda, problem);
    });
  }
  solve_with_prices<double, kDynamicDims>(cuda, problem);
}

template void solve(const Cuda&, const Problem<float>&);
template void solve(const Cuda&, const Problem<double>&);

}  // namespace pointops::certified
