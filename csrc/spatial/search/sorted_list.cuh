// The smallest keys seen so far, kept sorted across the lanes of a warp, as in the WarpSelect of
// Johnson, Douze and Jégou (2017). A few new keys are inserted one by one; many are sorted and
// merged by bitonic networks.
#pragma once

#include "core/warp_sort.cuh"
#include "spatial/search/search.h"

namespace pointops {

template <typename T>
__device__ bool operator<(const Candidate<T>& a, const Candidate<T>& b) {
  return a.beats(b);
}

__device__ inline int sort_keys(int key) { return warp_sort(key); }

// Sorting single words costs a third of sorting candidates. So this sorts the distances' upper bits
// with the lane in the lower ones, and sorts the candidates only if that left some out of order.
template <typename T>
__device__ Candidate<T> sort_keys(Candidate<T> key) {
  const int rough = __float_as_int(static_cast<float>(key.distance)) & -kWarpSize;
  key = shuffle(key, warp_sort(rough | lane_index()));
  return ballot(key < shuffle_up(key)) == 0 ? key : warp_sort(key);
}

// Entry 32 i + l is `keys[i]` of lane l.
template <typename Key, int kPerLane>
struct SortedList {
  Key keys[kPerLane];

  __device__ void fill(Key key) {
#pragma unroll
    for (Key& entry : keys) entry = key;
  }

  // In all lanes.
  __device__ Key at(int entry) const { return shuffle(select_at(keys, entry >> kWarpBits), entry); }

  // All lanes bring the same key. Larger entries move up by one, and the last drops out.
  __device__ void insert(Key key) {
#pragma unroll
    for (int i = kPerLane - 1; i >= 0; --i) {
      const bool is_last_lane = lane_index() == kWarpSize - 1;
      const Key before =
          i == 0 ? shuffle_up(keys[0])
                 : shuffle(is_last_lane ? keys[larger(i - 1, 0)] : keys[i], lane_index() - 1);
      const bool moves_up = (i > 0 || lane_index() > 0) & (key < before);
      keys[i] = moves_up ? before : (key < keys[i] ? key : keys[i]);
    }
  }

  // Each lane brings a key, and those rise from lane to lane. Pairing a rising run with a falling
  // one puts their smaller half into one bitonic run, and their larger half into another.
  __device__ void merge(Key sorted) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const Key falling = shuffle_xor(sorted, kWarpSize - 1);
      const bool swaps = falling < keys[i];
      if (i + 1 < kPerLane) sorted = bitonic_merge(swaps ? keys[i] : falling);
      keys[i] = bitonic_merge(swaps ? falling : keys[i]);
    }
  }
};

}  // namespace pointops
