// The loss, with a block for each pair, and the backward pass, with a thread for each query.

#include <algorithm>

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/chamfer/chamfer.h"

namespace pointops::chamfer {
namespace {

template <typename T>
__global__ void __launch_bounds__(1024) average_pair(const __grid_constant__ Loss<T> loss) {
  wait_for_prior_grid();
  const double sum = block_sum(loss.share(blockIdx.x, threadIdx.x, blockDim.x));
  if (threadIdx.x == 0) loss.losses[blockIdx.x] = sum;
}

template <typename T, bool kToTargets>
__global__ void pull_queries(const __grid_constant__ Both<Pull<T>> pulls) {
  wait_for_prior_grid();
  const Pull<T>& pull = pulls[blockIdx.y];
  if (thread_index() >= pull.queries.slots()) return;
  const int slot = thread_index();
  const int pair = slot / pull.queries.capacity;
  const int query = slot % pull.queries.capacity;
  if constexpr (kToTargets) {
    pull.add_target_grad(pair, query, [](T* sum, T value) { atomicAdd(sum, value); });
  } else {
    pull.write_query_grad(pair, query);
  }
}

}  // namespace

template <typename T>
void average(const Cuda& cuda, const Loss<T>& loss) {
  const Direction<T>& forth = loss.directions[0];
  const int threads = threads_for(std::max(forth.queries.capacity, forth.targets.capacity));
  launch(cuda, average_pair<T>, Grid{forth.queries.count, threads}.dependent(), loss);
}

template <typename T>
void backward(const Cuda& cuda, const Pull<T>& from_x, const Pull<T>& from_y) {
  const Both<Pull<T>> pulls{from_x, from_y};
  const Grid grid = thread_per_item(std::max(from_x.queries.slots(), from_y.queries.slots()), 2);
  launch(cuda, pull_queries<T, false>, grid, pulls);
  launch(cuda, pull_queries<T, true>, grid.dependent(), pulls);
}

template void average(const Cuda&, const Loss<float>&);
template void average(const Cuda&, const Loss<double>&);
template void backward(const Cuda&, const Pull<float>&, const Pull<float>&);
template void backward(const Cuda&, const Pull<double>&, const Pull<double>&);

}  // namespace pointops::chamfer
