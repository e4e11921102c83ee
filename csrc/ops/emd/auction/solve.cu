// One launch runs the auction of every pair, with as much of the state in shared memory as fits.

#include "core/launch.cuh"
#include "ops/emd/auction/block_team.cuh"
#include "ops/emd/auction/gradient.h"
#include "ops/emd/auction/pair.h"

namespace pointops::auction {
namespace {

constexpr int kMaxThreads = 512;

// A block's share of global memory holds the parts of its state that shared memory does not.
struct Memory {
  char* global;
  int64_t global_bytes;  // Of each block.
  int64_t hot_bytes;
};

template <typename T, int kDims, bool kHotInShared>
__global__ void __launch_bounds__(kMaxThreads, 1)
    solve_pair(const __grid_constant__ Problem<T> problem, int cluster, Memory memory) {
  extern __shared__ __align__(16) char shared[];
  char* const global = memory.global + blockIdx.x * memory.global_bytes;
  char* const hot = kHotInShared ? shared : global;
  char* const cold = kHotInShared && memory.global_bytes > 0 ? global : hot + memory.hot_bytes;
  BlockTeam team(cluster, memory.global_bytes);
  PairSolver<BlockTeam, T>(team, problem, blockIdx.x / cluster)
      .template solve<State<T, kDims, uint16_t>>(hot, cold);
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
  using Arrays = State<T, kDims, uint16_t>;
  const int64_t hot_bytes = Arrays::hot_bytes(x.capacity, x.dims);
  const int64_t bytes = hot_bytes + Arrays::cold_bytes(x.capacity, x.dims);
  // Large clouds in 4D are too rare to be worth a kernel.
  auto kernel = solve_pair < T, kDims == 4 ? kDynamicDims : kDims, false > ;
  Grid grid{x.count, smaller(threads_for(int64_t{4} * x.capacity), kMaxThreads)};
  if constexpr (std::is_same_v<T, float>) {
    const int room = max_dynamic_shared_bytes(solve_pair<T, kDims, true>);
    if (hot_bytes <= room) {
      kernel = solve_pair<T, kDims, true>;
      grid.shared_bytes = bytes <= room ? bytes : hot_bytes;
    }
  }
  grid = in_clusters(cuda, kernel, grid, x.capacity);
  const int64_t global_bytes = bytes - grid.shared_bytes;
  launch(cuda, kernel, grid, problem, grid.cluster,
         Memory{cuda.scratch.take<char>(grid.blocks * global_bytes), global_bytes, hot_bytes});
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
