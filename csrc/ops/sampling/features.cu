// Sampling one pick a step in any dimension, where boxes would prune nothing.
//
// A team of blocks samples one cloud. Each thread owns some points for good, and first copies them
// into a transposed array, so that a warp reads them coalesced in every step.

#include <cooperative_groups.h>

#include "ops/sampling/sampling.cuh"

namespace pointops::sampling {
namespace {

constexpr int kMaxThreads = 1024;

template <typename T>
struct Workspace {
  T* coordinates;      // (dims, slots)
  T* distances;        // (slots,)
  Rank<T>* of_blocks;  // (2, blocks): steps take turns, so that one barrier a step is enough.
  int team_size;
};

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
__device__ Rank<T> first_in_team(Rank<T> own, const Workspace<T>& workspace, int step) {
  own = first_in_block(own);
  if (workspace.team_size == 1) return own;
  Rank<T>* of_blocks = workspace.of_blocks + step % 2 * gridDim.x;
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = own;
  cooperative_groups::this_grid().sync();
  const Rank<T>* of_team = of_blocks + blockIdx.x / workspace.team_size * workspace.team_size;
  for (int block = lane_index(); block < workspace.team_size; block += kWarpSize) {
    if (of_team[block].is_above(own)) own = of_team[block];
  }
  return own.warp_first();
}

template <typename T>
__global__ void __launch_bounds__(kMaxThreads)
    sample_cloud(const __grid_constant__ Sampling<T> sampling, const Workspace<T> workspace) {
  const Clouds<T>& clouds = sampling.clouds;
  const int cloud = blockIdx.x / workspace.team_size;
  const unsigned length = clouds.length(cloud);
  const unsigned first = blockIdx.x % workspace.team_size * blockDim.x + threadIdx.x;
  const unsigned stride = workspace.team_size * blockDim.x;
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
  // Teams that wait for the whole grid must all take the same number of steps.
  const int steps = workspace.team_size == 1 ? smaller<int>(count, length)
                                             : smaller(sampling.max_count, clouds.capacity);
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
    best = first_in_team(best, workspace, step);
    pick = step == 0 && start >= 0 ? start : best.distance >= 0 ? best.index : -1;
    if (first == 0 && step < count) sample.store(step, pick, best.distance);
  }
  for (unsigned step = steps + first; step < count; step += stride) sample.store(step, -1, 0);
}

}  // namespace

template <typename T>
void sample_features(const Cuda& cuda, const Sampling<T>& sampling) {
  // A barrier across the grid takes as long as a block needs for about this many coordinates.
  constexpr int kCoordinatesPerBarrier = 1 << 15;
  constexpr int kTeamThreads = 256;
  const Clouds<T>& clouds = sampling.clouds;
  const int usual_length = ceil_div(clouds.slots(), clouds.count);

  Grid grid{clouds.count, threads_for(clouds.capacity)};
  if (int64_t{usual_length} * clouds.dims > kCoordinatesPerBarrier) {
    const int64_t blocks = int64_t{clouds.count} * ceil_div(usual_length, kTeamThreads);
    Grid teams = cooperative_grid(cuda, sample_cloud<T>, blocks, kTeamThreads);
    teams.blocks -= teams.blocks % clouds.count;
    if (teams.blocks * teams.threads > grid.blocks * grid.threads) grid = teams;
  }
  const Workspace<T> workspace{
      cuda.scratch.take<T>(clouds.slots() * clouds.dims), cuda.scratch.take<T>(clouds.slots()),
      cuda.scratch.take<Rank<T>>(2 * grid.blocks), static_cast<int>(grid.blocks / clouds.count)};
  launch(cuda, sample_cloud<T>, grid, sampling, workspace);
}

template void sample_features(const Cuda&, const Sampling<float>&);
template void sample_features(const Cuda&, const Sampling<double>&);

}  // namespace pointops::sampling
