// The sweep for any number of dimensions, and the gradient that follows its last round.
//
// Here a distance costs far more than what is done with it. So a thread measures from 8 owners to
// 4 sources at once, the first round keeps as many distances as a fixed budget allows, and the
// gradient is gathered once, from the rounds' potentials.
#pragma once

#include "ops/approx_emd/pass.cuh"

namespace pointops::emd {

constexpr int kWideOwners = 8;
constexpr int kWideSources = 4;

// A warp's copy of 32 axes of the owners.
template <typename T>
struct alignas(16) OwnerAxes {
  T at[kWarpSize][kWideOwners];
};

// The owners of a block, and the sources of a thread.
template <typename T>
struct Patch {
  const Points<T>& owners;
  const Points<T>& sources;
  int pair;
  OwnerAxes<T>& staged;
  int own_position;  // Of owner lane % 8.
  int positions[kWideSources];

  // Calls `body(axis - first_axis, differences)` for up to 32 axes.
  template <typename Body>
  __device__ void for_each_axis(int first_axis, Body body) const {
    const int axes = min(kWarpSize, owners.clouds.dims - first_axis);
    const T* own = owners.coordinates(pair) + owners.slot(first_axis, own_position);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kWideOwners; ++i) {
      const int axis = i * (kWarpSize / kWideOwners) + lane_index() / kWideOwners;
      if (axis < axes)
        staged.at[axis][lane_index() % kWideOwners] = __ldg(own + owners.slot(axis, 0));
    }
    __syncwarp();
    const T* row = sources.coordinates(pair) + sources.slot(first_axis, 0);
#pragma unroll 8
    for (int axis = 0; axis < axes; ++axis, row += sources.clouds.capacity) {
      T differences[kWideOwners][kWideSources];
#pragma unroll
      for (int s = 0; s < kWideSources; ++s) {
        const T source = __ldg(row + positions[s]);
#pragma unroll
        for (int o = 0; o < kWideOwners; ++o) differences[o][s] = staged.at[axis][o] - source;
      }
      body(axis, differences);
    }
  }

  __device__ void find_distances(bool first_round, T (&squared)[kWideOwners][kWideSources]) const {
    const int64_t own_slot = owners.slot(pair, own_position);
    const bool kept = own_slot < owners.kept_slots;
    const bool known = !first_round && ballot(kept) == kAllLanes;
    if (!known) measure(squared);
    if (!known && !first_round) return;
    const int own_row = kept ? static_cast<int>(own_slot) * sources.clouds.capacity : -1;
#pragma unroll
    for (int o = 0; o < kWideOwners; ++o) {
      const int row = shuffle(own_row, o);
#pragma unroll
      for (int s = 0; s < kWideSources; ++s) {
        if (known) {
          squared[o][s] = owners.kept_distances[row + positions[s]];
        } else if (row >= 0) {
          owners.kept_distances[row + positions[s]] = squared[o][s];
        }
      }
    }
  }

 private:
  __device__ void measure(T (&squared)[kWideOwners][kWideSources]) const {
    for (int first_axis = 0; first_axis < owners.clouds.dims; first_axis += kWarpSize) {
      for_each_axis(first_axis, [&](int /*axis*/, const auto& differences) {
#pragma unroll
        for (int o = 0; o < kWideOwners; ++o) {
#pragma unroll
          for (int s = 0; s < kWideSources; ++s)
            squared[o][s] = add_axis(squared[o][s], differences[o][s]);
        }
      });
    }
  }
};

template <typename T, Cost kCost, int kSide>
class WideSweep {
 public:
  static constexpr int kLargestTile = kWideOwners;
  static constexpr int kSmallestTile = kWideOwners;
  static constexpr int kSourcesPerStep = kWideSources * kWarpSize;
  static constexpr int kAxes = 1;  // Unused.

  using Space = OwnerAxes<T>;

  __device__ WideSweep(const Tile<T, kSide>& tile, Space& staged) : tile_(tile), staged_(staged) {}

  __device__ Sums<T, kAxes> run() const {
    const auto& sources = tile_.sources;
    Patch<T> patch{
        tile_.owners.points, sources.points, sources.pair, staged_, tile_.own_position(), {}};
    T weights[kWideOwners] = {};
    T extras[kWideOwners] = {};
    for (int first = warp_index() * kSourcesPerStep + lane_index();
         first - lane_index() < sources.count; first += warp_count() * kSourcesPerStep) {
#pragma unroll
      for (int s = 0; s < kWideSources; ++s)
        patch.positions[s] = sources.position(first + s * kWarpSize);
      T squared[kWideOwners][kWideSources] = {};
      patch.find_distances(tile_.pass.round == 0, squared);
#pragma unroll
      for (int s = 0; s < kWideSources; ++s) {
        if (first + s * kWarpSize >= sources.count) break;
        const Holding<T> holding = sources.holding(patch.positions[s]);
#pragma unroll
        for (int o = 0; o < kWideOwners; ++o) {
          Sums<T, kAxes> sums{weights[o], extras[o], {}};
          sums.template add<kCost, kSide>(tile_.pass, squared[o][s], holding.potential,
                                          holding.mass);
          weights[o] = sums.weight;
          extras[o] = sums.extra;
        }
      }
    }
    return {warp_sum_each(weights), warp_sum_each(extras), {}};
  }

 private:
  const Tile<T, kSide>& tile_;
  Space& staged_;
};

constexpr int kPullWarps = kWideOwners;

// Each warp turns a patch into gradients, 32 axes at a time. Then a thread adds up one of those.
template <typename T, Cost kCost>
__global__ void __launch_bounds__(kPullWarps* kWarpSize)
    gather_wide_pulls(const __grid_constant__ State<T> state) {
  __shared__ OwnerAxes<T> staged[kPullWarps];
  __shared__ OwnerAxes<T> parts[kPullWarps];
  __shared__ T own_potentials[kWideOwners][kRounds];
  wait_for_prior_grid();
  const Side<T>& own_side = state.problem.sides[blockIdx.y];
  const Side<T>& other_side = state.problem.sides[1 - blockIdx.y];
  const Points<T>& owners = state.points[blockIdx.y];
  const Points<T>& sources = state.points[1 - blockIdx.y];
  const int per_pair = gridDim.x / own_side.clouds.count;
  const int pair = blockIdx.x / per_pair;
  const int owner = blockIdx.x % per_pair * kWideOwners + lane_index() % kWideOwners;
  const int owner_count = owners.lengths[pair];
  const int source_count = sources.lengths[pair];
  if (!state.has_work(pair) || owner - lane_index() % kWideOwners >= owner_count) return;

  Patch<T> patch{owners, sources, pair, staged[warp_index()], min(owner, owner_count - 1), {}};
  const int item = threadIdx.x / kWideOwners;  // A round at first, later an axis.
  if (item < kRounds) {
    own_potentials[lane_index() % kWideOwners][item] =
        own_side.potentials_of(pair, item)[patch.own_position];
  }
  __syncthreads();

  constexpr int kPerWarp = kWideSources * kWarpSize;
  for (int start = 0; start < source_count; start += kPullWarps * kPerWarp) {
    const int busy_warps = min(kPullWarps, ceil_div(source_count - start, kPerWarp));
    const bool busy = warp_index() < busy_warps;
    const int first = start + warp_index() * kPerWarp + lane_index();
    T factors[kWideOwners][kWideSources] = {};
    if (busy) {
#pragma unroll
      for (int s = 0; s < kWideSources; ++s)
        patch.positions[s] = min(first + s * kWarpSize, source_count - 1);
      patch.find_distances(false, factors);
#pragma unroll
      for (int s = 0; s < kWideSources; ++s) {
        const bool exists = first + s * kWarpSize < source_count;
        T potentials[kRounds];
#pragma unroll
        for (int round = 0; round < kRounds; ++round) {
          potentials[round] =
              exists ? other_side.potentials_of(pair, round)[patch.positions[s]] : 0;
        }
#pragma unroll
        for (int o = 0; o < kWideOwners; ++o) {
          const T squared = factors[o][s];
          factors[o][s] =
              pull_of<kCost>(match_entry(own_potentials[o], potentials, squared), squared);
        }
      }
    }
    for (int first_axis = 0; first_axis < owners.clouds.dims; first_axis += kWarpSize) {
      const auto pull_along = [&](int axis, const auto& differences) {
        T pulls[kWideOwners] = {};
#pragma unroll
        for (int o = 0; o < kWideOwners; ++o) {
#pragma unroll
          for (int s = 0; s < kWideSources; ++s) pulls[o] += factors[o][s] * differences[o][s];
        }
        const T total = warp_sum_each(pulls);
        if (lane_index() < kWideOwners) parts[warp_index()].at[axis][lane_index()] = total;
      };
      if (busy) patch.for_each_axis(first_axis, pull_along);
      __syncthreads();
      if (owner < owner_count && first_axis + item < owners.clouds.dims) {
        T total = 0;
        for (int warp = 0; warp < busy_warps; ++warp)
          total += parts[warp].at[item][lane_index() % kWideOwners];
        owners.pulls[owners.slot(pair, first_axis + item, owner)] += total;
      }
      __syncthreads();
    }
  }
}

}  // namespace pointops::emd
