// Sampling one pick a step in any dimension, for where a tree would not pay.
//
// A short cloud gets one block. A long one gets a team of blocks, in proportion to its length, and
// all teams run in one cooperative launch. Each thread owns some points for good, and first copies
// them into a transposed array, so that a warp reads them coalesced in every step.

#include <cooperative_groups.h>

#include <algorithm>

#include "ops/sampling/sampling.cuh"

namespace pointops::sampling {
namespace {

constexpr int kMaxThreads = 1024;

// The consecutive blocks that sample one cloud.
struct Team {
  int cloud;  // -1 for a block that no cloud needs.
  int first_block;
  int size;
  int steps;  // Teams wait for the whole grid, so they all take the same number.
};

template <typename T>
struct Workspace {
  T* coordinates;      // (dims, slots)
  T* distances;        // (slots,)
  int longest_alone;   // Longer clouds get teams.
  Team* teams;         // (blocks,), or null in the launch that gives each short cloud a block.
  Rank<T>* of_blocks;  // (2, blocks): even and odd steps use a row each, which saves a barrier.
};

// One block deals the `blocks` of the cooperative launch out to the long clouds.
template <typename T>
__global__ void form_teams(const __grid_constant__ Sampling<T> sampling,
                           const Workspace<T> workspace, int blocks, int points_per_block,
                           int max_length) {
  __shared__ int dealt, steps;
  if (threadIdx.x == 0) dealt = steps = 0;
  __syncthreads();
  for (unsigned cloud = threadIdx.x; cloud < sampling.clouds.count; cloud += blockDim.x) {
    const int length = sampling.clouds.length(cloud);
    if (length <= workspace.longest_alone || length > max_length) continue;
    const int size = length / points_per_block;
    const Team team{static_cast<int>(cloud), atomicAdd(&dealt, size), size};
    for (int i = 0; i < size; ++i) workspace.teams[team.first_block + i] = team;
    atomicMax(&steps, min(sampling.count(cloud), length));
  }
  __syncthreads();
  for (int block = threadIdx.x; block < blocks; block += blockDim.x) {
    if (block >= dealt) workspace.teams[block].cloud = -1;
    workspace.teams[block].steps = steps;
  }
}

template <typename T>
__device__ Rank<T> first_in_block(Rank<T> own) {
  __shared__ Rank<T> of_warps[kWarpSize];
  own = own.warp_first();
  __syncthreads();
  if (lane_index() == 0) of_warps[warp_index()] = own;
  __syncthreads();
  return (lane_index() < warp_count() ? of_warps[lane_index()] : Rank<T>::last()).warp_first();
}

template <typename T>
__device__ Rank<T> first_in_team(Rank<T> own, const Workspace<T>& workspace, const Team& team,
                                 int step) {
  own = first_in_block(own);
  if (workspace.teams == nullptr) return own;
  Rank<T>* of_blocks = workspace.of_blocks + step % 2 * gridDim.x;
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = own;
  cooperative_groups::this_grid().sync();
  const Rank<T>* of_team = of_blocks + team.first_block;
  for (int block = lane_index(); block < team.size; block += kWarpSize) {
    if (of_team[block].is_above(own)) own = of_team[block];
  }
  return own.warp_first();
}

template <typename T>
__global__ void __launch_bounds__(kMaxThreads)
    sample_cloud(const __grid_constant__ Sampling<T> sampling, const Workspace<T> workspace) {
  const Clouds<T>& clouds = sampling.clouds;
  const bool is_alone = workspace.teams == nullptr;
  const int block = blockIdx.x;
  const Team team = is_alone ? Team{block, block, 1} : workspace.teams[block];
  const int cloud = team.cloud;
  if (cloud < 0) {
    for (int step = 0; step < team.steps; ++step) cooperative_groups::this_grid().sync();
    return;
  }
  const unsigned length = clouds.length(cloud);
  if (is_alone && length > workspace.longest_alone) return;
  const unsigned first = (block - team.first_block) * blockDim.x + threadIdx.x;
  const unsigned stride = team.size * blockDim.x;
  const int64_t slots = clouds.slots();
  const T* given = clouds.point(cloud, 0);
  T* coordinates = workspace.coordinates + clouds.slot(cloud, 0);
  T* distances = workspace.distances + clouds.slot(cloud, 0);

  for (unsigned i = first; i < length; i += stride) {
    const T* point = given + int64_t{i} * clouds.dims;
    for (int axis = 0; axis < clouds.dims; ++axis) coordinates[axis * slots + i] = point[axis];
    distances[i] = is_finite(point, clouds.dims) ? kInfinity<T> : kSpent<T>;
  }

  const Sample<T> sample = sampling.sample(cloud);
  const int count = sampling.count(cloud);
  const int start = sampling.start(cloud);
  const int steps = is_alone ? smaller<int>(count, length) : team.steps;
  int pick = -1;
  for (int step = 0; step < steps; ++step) {
    auto best = Rank<T>::last();
    for (unsigned i = first; i < length; i += stride) {
      Rank<T> own{distances[i], static_cast<int>(i)};
      if (pick >= 0 && own.distance >= 0) {
        const T* picked = given + int64_t{pick} * clouds.dims;
        T sum = 0;
#pragma unroll 8
        for (int axis = 0; axis < clouds.dims; ++axis) {
          sum = add_axis(sum, coordinates[axis * slots + i] - __ldg(picked + axis));
        }
        distances[i] = own.distance = own.index == pick ? kSpent<T> : min(own.distance, sum);
      }
      if (own.is_above(best)) best = own;
    }
    best = first_in_team(best, workspace, team, step);
    pick = step == 0 && start >= 0 ? start : best.distance >= 0 ? best.index : -1;
    if (first == 0 && step < count) sample.store(step, pick, best.distance);
  }
  for (unsigned step = steps + first; step < count; step += stride) sample.store(step, -1, 0);
}

}  // namespace

template <typename T>
void sample_features(const Cuda& cuda, const Sampling<T>& sampling, int max_length) {
  // A barrier across the grid takes as long as a block needs for about this many coordinates.
  constexpr int kCoordinatesPerBarrier = 1 << 15;
  constexpr int kTeamThreads = 256;
  const Clouds<T>& clouds = sampling.clouds;
  Workspace<T> workspace{cuda.scratch.take<T>(clouds.slots() * clouds.dims),
                         cuda.scratch.take<T>(clouds.slots()),
                         smaller(kCoordinatesPerBarrier / clouds.dims, max_length)};
  if (max_length > workspace.longest_alone) {
    const Grid grid = cooperative_grid(cuda, sample_cloud<T>,
                                       ceil_div(clouds.slots(), kTeamThreads), kTeamThreads);
    const int blocks = static_cast<int>(grid.blocks);
    const int points_per_block = static_cast<int>(ceil_div(clouds.slots(), blocks));
    // A team must have more threads than one block could.
    workspace.longest_alone = static_cast<int>(
        std::clamp<int64_t>(int64_t{points_per_block} * (kMaxThreads / kTeamThreads),
                            workspace.longest_alone, max_length));
    if (max_length > workspace.longest_alone) {
      Workspace<T> shared = workspace;
      shared.teams = cuda.scratch.take<Team>(blocks);
      shared.of_blocks = cuda.scratch.take<Rank<T>>(2 * blocks);
      launch(cuda, form_teams<T>, Grid{1, kMaxThreads}, sampling, shared, blocks, points_per_block,
             max_length);
      launch(cuda, sample_cloud<T>, grid, sampling, shared);
      if (!clouds.is_packed() && clouds.lengths == nullptr) return;
    }
  }
  const int threads = threads_for(workspace.longest_alone);
  launch(cuda, sample_cloud<T>, Grid{clouds.count, threads}, sampling, workspace);
}

template void sample_features(const Cuda&, const Sampling<float>&, int);
template void sample_features(const Cuda&, const Sampling<double>&, int);

}  // namespace pointops::sampling
