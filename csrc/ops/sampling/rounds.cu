// Runs the rounds that rounds.cuh describes, for all clouds in one cooperative launch.

#include <cooperative_groups.h>

#include "ops/sampling/select.cuh"
#include "ops/sampling/update.cuh"

namespace pointops::sampling {
namespace {

// A block takes one group, and measures its points from their cloud's first pick. That pick comes
// first whatever its rank, so it goes straight into the results.
template <typename T, int kDims>
__global__ void __launch_bounds__(kGroupSize)
    begin_rounds(const __grid_constant__ Sampling<T> sampling,
                 const __grid_constant__ Rounds<T, kDims> rounds, int max_stepped) {
  __shared__ T of_leaves[kWarpSize];
  wait_for_prior_grid();
  const CloudTile tile = sampling.clouds.tile(blockIdx.x, kGroupBits);
  const Bvh<T, kDims> tree(rounds.trees, sampling.clouds, tile.cloud);
  const int count = sampling.count(tile.cloud);
  if (tree.length <= max_stepped || tile.first >= tree.length) return;

  int start = sampling.start(tile.cloud);
  if (start < 0) start = warp_min(tree.node_or_empty(tree.top(), lane_index()).lowest_index);
  const int position = tile.first + threadIdx.x;
  const Sample<T> sample = sampling.sample(tile.cloud);
  for (int64_t step = position; step < count; step += int64_t{tree.width(1)} * kGroupSize) {
    sample.store(step, step == 0 && start != kNotFound ? start : -1, kInfinity<T>);
  }
  if (start == kNotFound || count <= 1) return;

  const auto pick = PointReader<T, kDims>(sampling.clouds, tile.cloud).unchecked(start);
  const auto point = tree.point_or_invalid(position);
  const bool remains = point.is_valid() && point.index != start;
  const T of_leaf = rounds.store_leaf(tree, position / kWarpSize, point,
                                      remains ? distance(point.at, pick.at, kDims) : kSpent<T>);
  if (lane_index() == 0) of_leaves[warp_index()] = of_leaf;
  __syncthreads();
  const Group group{tile.cloud, tile.first >> kGroupBits, tree.first_slot, tree.length, count - 1};
  if (warp_index() == 0) rounds.store_group(group, 0, of_leaves[lane_index()]);
  if (threadIdx.x == 0) rounds.groups[atomicAdd(&rounds.counters->groups, 1)] = group;
}

template <typename T, int kDims>
__global__ void __launch_bounds__(kGroupSize)
    run_rounds(const __grid_constant__ Rounds<T, kDims> rounds) {
  __shared__ SharedGroup<T, kDims> shared;
  if (threadIdx.x == 0) shared.pick_count = 0;
  const int groups = rounds.counters->groups;
  // Most blocks have only this group. Keeping it in registers saves a load in each phase.
  const Group own = blockIdx.x < groups ? rounds.groups[blockIdx.x] : Group{};
  const auto for_each_group = [&](auto body) {
    for (int i = blockIdx.x; i < groups; i += gridDim.x) {
      body(i == blockIdx.x ? own : rounds.groups[i]);
    }
  };
  for (int round = 0;; ++round) {
    const bool is_needed = round <= rounds.counters->rounds;
    for_each_group([&](const Group group) { select_picks(rounds, group, round); });
    if (!is_needed) return;  // Checked late, so that the selection does not wait for the load.
    cooperative_groups::this_grid().sync();
    for_each_group([&](const Group group) { apply_picks(rounds, group, round, shared); });
    cooperative_groups::this_grid().sync();
  }
}

// Blocks are as large as they can be while there is still one for each group.
template <typename Kernel>
Grid grid_for(const Cuda& cuda, Kernel kernel, int64_t groups) {
  constexpr int kFewestThreads = 128;
  Grid grid = cooperative_grid(cuda, kernel, groups, kGroupSize);
  while (grid.blocks < groups && grid.threads > kFewestThreads) {
    grid = cooperative_grid(cuda, kernel, groups, grid.threads / 2);
  }
  return grid;
}

template <typename T, int kDims>
Rounds<T, kDims> allocate(const Cuda& cuda, const Clouds<T>& clouds) {
  Scratch& scratch = cuda.scratch;
  const int64_t regions = (clouds.slots() >> node_bits(kRegionLevel)) + clouds.count;
  const size_t bytes = clouds.count * (2 * sizeof(Progress<T>) + sizeof(int)) +
                       2 * regions * sizeof(int) + sizeof(Counters);
  auto* progress = reinterpret_cast<Progress<T>*>(scratch.take<char>(bytes));
  auto* pick_counts = reinterpret_cast<int*>(progress + int64_t{2} * clouds.count);
  int* new_pick_counts = pick_counts + clouds.count;
  check_cuda(cudaMemsetAsync(progress, 0, bytes, cuda.stream));
  const BvhBatch<T, kDims> trees(clouds, scratch_bvh(cuda, clouds));
  return {trees,
          scratch.take<Group>(clouds.tiles(kGroupBits)),
          scratch.take<T>(clouds.slots()),
          scratch.take<LeafBest<T, kDims>>(trees.level_starts[1]),
          scratch.take<T>(trees.level_starts[2]),
          scratch.take<BvhPoint<T, kDims>>(trees.level_starts[1]),
          scratch.take<Rank<T>>(clouds.slots()),
          progress,
          pick_counts,
          new_pick_counts,
          reinterpret_cast<Counters*>(new_pick_counts + 2 * regions)};
}

}  // namespace

template <typename T>
void sample_in_rounds(const Cuda& cuda, const Sampling<T>& sampling, int max_length) {
  const Clouds<T>& clouds = sampling.clouds;
  with_bvh_dims<T>(clouds.dims, [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    const Rounds<T, kDims> rounds = allocate<T, kDims>(cuda, clouds);
    const int64_t groups = clouds.tiles(kGroupBits);
    launch(cuda, begin_rounds<T, kDims>, Grid{groups, kGroupSize}.dependent(), sampling, rounds,
           max_length);
    // Many short clouds have many tiles, but only those beyond `max_length` have groups.
    const int64_t long_clouds = clouds.slots() / (max_length + 1);
    const int64_t most_groups = smaller(groups, (clouds.slots() >> kGroupBits) + long_clouds);
    launch(cuda, run_rounds<T, kDims>, grid_for(cuda, run_rounds<T, kDims>, most_groups), rounds);
    store_by_rank(cuda, sampling, rounds.pick_ranks, rounds.pick_counts);
  });
}

template void sample_in_rounds(const Cuda&, const Sampling<float>&, int);
template void sample_in_rounds(const Cuda&, const Sampling<double>&, int);

}  // namespace pointops::sampling
