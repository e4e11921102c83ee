// Top-k searches by brute force with too few queries to fill the GPU.
//
// Each cloud's targets are cut into slices, and each slice gets blocks of its
// own, which find its k best. A second kernel then merges the slices' lists, with a warp for each
// query. Keys are unique, so the answer does not depend on the slicing.
#pragma once

#include "spatial/search/brute_force.cuh"
#include "spatial/search/top_k.cuh"

namespace pointops::brute_force {

template <typename T>
struct Slices {
  int count = 1;  // Of the longest cloud.
  int least_length = 1;

  // Room for k * count candidates of each query, or null if nothing is sliced. The best of every
  // slice come first, then the second best of every slice, and so on.
  Candidate<T>* lists = nullptr;

  __device__ int count_for(int length) const { return min(max(length / least_length, 1), count); }
  __device__ Candidate<T>* lists_of(int64_t slot, int k) const { return lists + slot * k * count; }
};

// Whether a query's unused entries get NaN. All lanes of the warp check its coordinates together.
template <typename T>
__device__ bool gets_nan(const TopKSearch<T>& search, int pair, int query) {
  const Clouds<T>& queries = search.direction.queries;
  if (!search.direction.is_searched(pair, query)) return false;
  if (search.needs_neighbor) return true;
  const T* point = queries.point(pair, query);
  bool finite = true;
  for (int axis = lane_index(); axis < queries.dims; axis += kWarpSize) {
    finite &= isfinite(point[axis]);
  }
  return ballot(finite) != kAllLanes;
}

constexpr int kMergeBits = 2;  // A block merges the lists of 2^bits queries.

template <typename T, Order kOrder, int kPerLane>
__global__ void __launch_bounds__(kWarpSize << kMergeBits)
    merge_slices(const __grid_constant__ TopKSearch<T> search, const Slices<T> slices) {
  constexpr int kLoadsAtOnce = 8;
  wait_for_prior_grid();
  const Direction<T>& direction = search.direction;
  const CloudTile tile = direction.queries.tile(blockIdx.x, kMergeBits);
  const int query = tile.first + uniform_warp_index();
  if (query >= direction.queries.extent(tile.cloud)) return;
  const int count = slices.count_for(direction.targets.length(tile.cloud));
  const int64_t total = int64_t{count} * search.k;
  const Candidate<T>* lists = slices.lists_of(direction.queries.slot(tile.cloud, query), search.k);
  const bool is_nan = gets_nan(search, tile.cloud, query);

  TopK<T, kOrder, kPerLane> top_k;
  int first_entry = 0;
  do {
    top_k.begin_pass(search, first_entry);
    // Each slice's list is sorted. So once `count` candidates in a row are too far, which is one
    // from every slice, all later ones are too.
    int rejected = 0;
    for (int64_t first = 0; first < total && rejected < count; first += kLoadsAtOnce * kWarpSize) {
      Candidate<T> own[kLoadsAtOnce];
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        const int64_t place = first + i * kWarpSize + lane_index();
        own[i] = place < total ? lists[place] : Candidate<T>::none();
      }
#pragma unroll 1
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        const auto [distance, index] = select_at(own, i);
        rejected = ballot(top_k.admits(search, distance, index)) == 0 ? rejected + kWarpSize : 0;
        if (rejected == 0) top_k.offer(search, first_entry, distance, index);
      }
    }
    top_k.store(search, first_entry, tile.cloud, query, is_nan);
  } while (top_k.kHasPasses && (first_entry += top_k.kCapacity) < search.k);
}

}  // namespace pointops::brute_force
