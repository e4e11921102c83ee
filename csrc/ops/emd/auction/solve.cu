// One launch runs the auction of every pair, with the state in shared memory if it fits.

#include "core/launch.cuh"
#include "ops/emd/auction/block_team.cuh"
#include "ops/emd/auction/gradient.h"
#include "ops/emd/auction/pair.h"

namespace pointops::auction {
namespace {

template <typename T, int kDims, bool kInShared>
__global__ void __launch_bounds__(1024, 1) solve_pair(const __grid_constant__ Problem<T> problem,
                                                      int cluster, char* memory, int64_t bytes) {
  extern __shared__ __align__(16) char shared[];
  const int pair = blockIdx.x / cluster;
  BlockTeam<kInShared> team(cluster, bytes);
  PairSolver<BlockTeam<kInShared>, T>(team, problem, pair)
      .template solve<T, kDims>(kInShared ? shared : memory + blockIdx.x * bytes);
}

template <typename T>
__global__ void write_point_gradients(const __grid_constant__ Problem<T> problem) {
  const Clouds<T>& x = problem.x.clouds;
  const int64_t slot = thread_index();
  if (slot < x.slots()) write_gradient(problem, slot / x.capacity, slot % x.capacity);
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

template <int kDims, typename T>
void run_auctions(const Cuda& cuda, const Problem<T>& problem) {
  const Clouds<T>& x = problem.x.clouds;
  const int64_t bytes = State<T, kDims>::bytes(x.capacity, x.dims);
  auto kernel = solve_pair<T, kDims, false>;
  Grid grid{x.count, threads_for(int64_t{4} * x.capacity)};
  if constexpr (std::is_same_v<T, float>) {
    if (bytes <= max_dynamic_shared_bytes(solve_pair<T, kDims, true>)) {
      kernel = solve_pair<T, kDims, true>;
      grid.shared_bytes = bytes;
    }
  }
  grid = in_clusters(cuda, kernel, grid, x.capacity);
  char* memory = grid.shared_bytes > 0 ? nullptr : cuda.scratch.take<char>(grid.blocks * bytes);
  launch(cuda, kernel, grid, problem, grid.cluster, memory, bytes);
}

}  // namespace

template <typename T>
void solve(const Cuda& cuda, const Problem<T>& problem) {
  if constexpr (std::is_same_v<T, float>) {
    with_constant<3, 4, kDynamicDims>(larger(problem.x.clouds.dims, 3), [&](auto dims) {
      run_auctions<decltype(dims)::value>(cuda, problem);
    });
  } else {
    run_auctions<kDynamicDims>(cuda, problem);
  }
}

template <typename T>
void write_gradients(const Cuda& cuda, const Problem<T>& problem) {
  launch(cuda, write_point_gradients<T>, thread_per_item(problem.x.clouds.slots()), problem);
}

template void solve(const Cuda&, const Problem<float>&);
template void solve(const Cuda&, const Problem<double>&);
template void write_gradients(const Cuda&, const Problem<float>&);
template void write_gradients(const Cuda&, const Problem<double>&);

}  // namespace pointops::auction
