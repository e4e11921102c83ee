// One warp's part of a pass in any number of dimensions, and the kernel that finds the gradient
// afterwards.
//
// Here a distance costs far more than what is done with it. So each thread computes a register tile
// of 8 targets by 4 sources, as in a matrix product; the first round caches as many distances as a
// fixed budget allows; and the gradient is summed only once, from the scalings of all rounds.
#pragma once

#include "ops/emd/approx/pass.cuh"

namespace pointops::emd {

constexpr int kTileTargets = 8;
constexpr int kTileSources = 4;

// 32 axes of a block's targets, in shared memory.
template <typename T>
struct alignas(16) TargetChunk {
  T coords[kWarpSize][kTileTargets];
};

// One thread's register tile: the block's 8 targets by its own 4 sources.
template <typename T>
struct RegisterTile {
  const Points<T>& targets;
  const Points<T>& sources;
  int pair;
  TargetChunk<T>& staged;
  int target_position;  // Of target number lane % 8.
  int positions[kTileSources];

  // Calls `body(axis - first_axis, differences)` for up to 32 axes.
  template <typename Body>
  __device__ void for_each_axis(int first_axis, Body body) const {
    const int axes = min(kWarpSize, targets.clouds.dims - first_axis);
    const T* own = targets.coordinates(pair) + targets.slot(first_axis, target_position);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kTileTargets; ++i) {
      const int axis = i * (kWarpSize / kTileTargets) + lane_index() / kTileTargets;
      if (axis < axes)
        staged.coords[axis][lane_index() % kTileTargets] = __ldg(own + targets.slot(axis, 0));
    }
    __syncwarp();
    const T* row = sources.coordinates(pair) + sources.slot(first_axis, 0);
#pragma unroll 8
    for (int axis = 0; axis < axes; ++axis, row += sources.clouds.capacity) {
      T differences[kTileTargets][kTileSources];
#pragma unroll
      for (int s = 0; s < kTileSources; ++s) {
        const T source = __ldg(row + positions[s]);
#pragma unroll
        for (int t = 0; t < kTileTargets; ++t) differences[t][s] = staged.coords[axis][t] - source;
      }
      body(axis, differences);
    }
  }

  // Reads the distances from the cache if all targets are in it, and computes them otherwise. The
  // first round fills the cache. `squared` must start at zero.
  __device__ void find_distances(bool first_round, T (&squared)[kTileTargets][kTileSources]) const {
    const int64_t target_slot = targets.slot(pair, target_position);
    const bool fits_cache = target_slot < targets.cached_slots;
    const bool cached = !first_round && ballot(fits_cache) == kAllLanes;
    if (!cached) compute_distances(squared);
    if (!cached && !first_round) return;
    const int target_row =
        fits_cache ? static_cast<int>(target_slot) * sources.clouds.capacity : -1;
#pragma unroll
    for (int t = 0; t < kTileTargets; ++t) {
      const int row = shuffle(target_row, t);
#pragma unroll
      for (int s = 0; s < kTileSources; ++s) {
        if (cached) {
          squared[t][s] = targets.cached_distances[row + positions[s]];
        } else if (row >= 0) {
          targets.cached_distances[row + positions[s]] = squared[t][s];
        }
      }
    }
  }

 private:
  __device__ void compute_distances(T (&squared)[kTileTargets][kTileSources]) const {
    for (int first_axis = 0; first_axis < targets.clouds.dims; first_axis += kWarpSize) {
      for_each_axis(first_axis, [&](int /*axis*/, const auto& differences) {
#pragma unroll
        for (int t = 0; t < kTileTargets; ++t) {
#pragma unroll
          for (int s = 0; s < kTileSources; ++s)
            squared[t][s] = add_axis(squared[t][s], differences[t][s]);
        }
      });
    }
  }
};

template <typename T, Cost kCost, int kSide>
class DynamicDimsSum {
 public:
  static constexpr int kLargestTile = kTileTargets;
  static constexpr int kSmallestTile = kTileTargets;
  static constexpr int kSourcesPerStep = kTileSources * kWarpSize;
  static constexpr int kGradAxes = 1;  // Unused, but an array cannot be empty.

  using Storage = TargetChunk<T>;

  __device__ DynamicDimsSum(const Tile<T, kSide>& tile, Storage& staged)
      : tile_(tile), staged_(staged) {}

  __device__ Sums<T, kGradAxes> run() const {
    const auto& sources = tile_.sources;
    RegisterTile<T> registers{
        tile_.targets.points, sources.points, sources.pair, staged_, tile_.target_position(), {}};
    T kernel_sums[kTileTargets] = {};
    T mass_or_cost[kTileTargets] = {};
    for (int first = warp_index() * kSourcesPerStep + lane_index();
         first - lane_index() < sources.count; first += warp_count() * kSourcesPerStep) {
#pragma unroll
      for (int s = 0; s < kTileSources; ++s)
        registers.positions[s] = sources.position(first + s * kWarpSize);
      T squared[kTileTargets][kTileSources] = {};
      registers.find_distances(tile_.pass.round == 0, squared);
#pragma unroll
      for (int s = 0; s < kTileSources; ++s) {
        if (first + s * kWarpSize >= sources.count) break;
        const MassAndScaling<T> current = sources.mass_and_scaling(registers.positions[s]);
#pragma unroll
        for (int t = 0; t < kTileTargets; ++t) {
          Sums<T, kGradAxes> sums{kernel_sums[t], mass_or_cost[t], {}};
          sums.template add<kCost, kSide>(tile_.pass, squared[t][s], current.scaling, current.mass);
          kernel_sums[t] = sums.kernel_sum;
          mass_or_cost[t] = sums.mass_or_cost;
        }
      }
    }
    return {warp_sum_each(kernel_sums), warp_sum_each(mass_or_cost), {}};
  }

 private:
  const Tile<T, kSide>& tile_;
  Storage& staged_;
};

constexpr int kGradientWarps = kTileTargets;

// A block takes 8 targets. Each warp sums their gradients over its sources, 32 axes at a time, and
// then a thread for each target and axis adds up the warps' parts.
template <typename T, Cost kCost>
__global__ void __launch_bounds__(kGradientWarps* kWarpSize)
    sum_dynamic_dims_gradients(const __grid_constant__ State<T> state) {
  __shared__ TargetChunk<T> staged[kGradientWarps];
  __shared__ TargetChunk<T> parts[kGradientWarps];
  __shared__ T target_scalings[kTileTargets][kRounds];
  wait_for_prior_grid();
  const Side<T>& target_side = state.problem.sides[blockIdx.y];
  const Side<T>& source_side = state.problem.sides[1 - blockIdx.y];
  const Points<T>& targets = state.points[blockIdx.y];
  const Points<T>& sources = state.points[1 - blockIdx.y];
  const int per_pair = gridDim.x / target_side.clouds.count;
  const int pair = blockIdx.x / per_pair;
  const int target = blockIdx.x % per_pair * kTileTargets + lane_index() % kTileTargets;
  const int target_count = targets.lengths[pair];
  const int source_count = sources.lengths[pair];
  if (!state.has_work(pair) || target - lane_index() % kTileTargets >= target_count) return;

  RegisterTile<T> registers{
      targets, sources, pair, staged[warp_index()], min(target, target_count - 1), {}};
  const int item = threadIdx.x / kTileTargets;  // A round at first, later an axis.
  if (item < kRounds) {
    target_scalings[lane_index() % kTileTargets][item] =
        target_side.scalings_of(pair, item)[registers.target_position];
  }
  __syncthreads();

  const T sharpness = sharpness_of(state.problem.sharpness, pair);
  constexpr int kPerWarp = kTileSources * kWarpSize;
  for (int start = 0; start < source_count; start += kGradientWarps * kPerWarp) {
    const int busy_warps = min(kGradientWarps, ceil_div(source_count - start, kPerWarp));
    const bool busy = warp_index() < busy_warps;
    const int first = start + warp_index() * kPerWarp + lane_index();
    T grad_weights[kTileTargets][kTileSources] = {};  // The squared distances at first.
    if (busy) {
#pragma unroll
      for (int s = 0; s < kTileSources; ++s)
        registers.positions[s] = min(first + s * kWarpSize, source_count - 1);
      registers.find_distances(false, grad_weights);
#pragma unroll
      for (int s = 0; s < kTileSources; ++s) {
        const bool exists = first + s * kWarpSize < source_count;
        T scalings[kRounds];
#pragma unroll
        for (int round = 0; round < kRounds; ++round) {
          scalings[round] =
              exists ? source_side.scalings_of(pair, round)[registers.positions[s]] : 0;
        }
#pragma unroll
        for (int t = 0; t < kTileTargets; ++t) {
          const T squared = grad_weights[t][s];
          grad_weights[t][s] = gradient_weight<kCost>(
              match_entry(target_scalings[t], scalings, sharpness * squared), squared);
        }
      }
    }
    for (int first_axis = 0; first_axis < targets.clouds.dims; first_axis += kWarpSize) {
      const auto sum_axis = [&](int axis, const auto& differences) {
        T grads[kTileTargets] = {};
#pragma unroll
        for (int t = 0; t < kTileTargets; ++t) {
#pragma unroll
          for (int s = 0; s < kTileSources; ++s) grads[t] += grad_weights[t][s] * differences[t][s];
        }
        const T total = warp_sum_each(grads);
        if (lane_index() < kTileTargets) parts[warp_index()].coords[axis][lane_index()] = total;
      };
      if (busy) registers.for_each_axis(first_axis, sum_axis);
      __syncthreads();
      if (target < target_count && first_axis + item < targets.clouds.dims) {
        T total = 0;
        for (int warp = 0; warp < busy_warps; ++warp)
          total += parts[warp].coords[item][lane_index() % kTileTargets];
        targets.grads[targets.slot(pair, first_axis + item, target)] += total;
      }
      __syncthreads();
    }
  }
}

}  // namespace pointops::emd
