// Bitonic sorting networks (Batcher, 1968) over the lanes of a warp, with one key in each lane.
// A key is a number other than NaN, or a struct with `<`.
#pragma once

#include "core/warp.cuh"

namespace pointops {

// Of the two lanes that differ by `mask`, the one without `bit` keeps the smaller key.
template <typename Key>
__device__ Key compare_exchange(Key key, int mask, int bit) {
  const Key other = shuffle_xor(key, mask);
  const bool keeps_smaller = (lane_index() & bit) == 0;
  if constexpr (std::is_arithmetic_v<Key>) {
    return keeps_smaller ? min(key, other) : max(key, other);
  } else {
    return (other < key) == keeps_smaller ? other : key;
  }
}

// Sorts each aligned run of `width` lanes, whose keys rise and then fall, or the reverse.
template <typename Key>
__device__ Key bitonic_merge(Key key, int width = kWarpSize) {
#pragma unroll
  for (int step = width / 2; step > 0; step /= 2) key = compare_exchange(key, step, step);
  return key;
}

template <typename Key>
__device__ Key warp_sort(Key key) {
#pragma unroll
  for (int bits = 0; bits < kWarpBits; ++bits) {
    const int half = 1 << bits;
    key = bitonic_merge(compare_exchange(key, 2 * half - 1, half), half);
  }
  return key;
}

}  // namespace pointops
