// Warp and block collectives. Every thread of the warp or block must make the call. CUB's block
// algorithms need the block's size at compile time, whereas these serve any size, and CUB's headers
// would add seconds to the build of every file that includes this one.
#pragma once

#include <cstring>

#include "core/portable.h"

namespace pointops {

constexpr int kWarpBits = 5;
constexpr int kWarpSize = 1 << kWarpBits;
constexpr unsigned kAllLanes = 0xffffffff;

__device__ inline int lane_index() { return threadIdx.x % kWarpSize; }
__device__ inline int warp_index() { return threadIdx.x / kWarpSize; }
__device__ inline int warp_count() { return blockDim.x / kWarpSize; }

__device__ inline unsigned ballot(bool condition) { return __ballot_sync(kAllLanes, condition); }

// Removes the first of `lanes` and returns it, or -1 if there is none.
__device__ inline int pop_lane(unsigned& lanes) {
  const int lane = lowest_bit(lanes);
  lanes &= lanes - 1;
  return lane;
}

// How many of `lanes` come before this one.
__device__ inline int rank_among(unsigned lanes) {
  return __popc(lanes & ((1U << lane_index()) - 1));
}

// Applies a shuffle instruction to a number, or to each word of a struct.
template <typename T, typename Shuffle>
__device__ T shuffle_with(T value, Shuffle instruction) {
  if constexpr (std::is_arithmetic_v<T>) {
    return instruction(value);
  } else {
    int words[sizeof(T) / sizeof(int)];
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (int& word : words) word = instruction(word);
    memcpy(&value, words, sizeof(T));
    return value;
  }
}

// `lane` counts modulo the warp's size.
template <typename T>
__device__ T shuffle(T value, int lane) {
  return shuffle_with(value, [=](auto part) { return __shfl_sync(kAllLanes, part, lane); });
}

template <typename T>
__device__ T shuffle_xor(T value, int mask) {
  return shuffle_with(value, [=](auto part) { return __shfl_xor_sync(kAllLanes, part, mask); });
}

// The value of the lane before. Lane 0 keeps its own.
template <typename T>
__device__ T shuffle_up(T value) {
  return shuffle_with(value, [](auto part) { return __shfl_up_sync(kAllLanes, part, 1); });
}

// The warp's index, for use in loops and branches. The shuffle shows the compiler that the value is
// warp-uniform, which spares a convergence check before every later shuffle.
__device__ inline int uniform_warp_index() { return shuffle(warp_index(), 0); }

// values[index], by a chain of selects. A plain subscript would move the array out of registers.
template <typename T, int kCount>
__device__ T select_at(const T (&values)[kCount], int index) {
  T value = values[0];
#pragma unroll
  for (int other = 1; other < kCount; ++other) value = index == other ? values[other] : value;
  return value;
}

struct Plus {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// These two ignore NaN.
struct Min {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return min(a, b);
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Combines the lanes that lie a multiple of kStride apart, within each aligned group of kWidth.
template <int kStride = 1, int kWidth = kWarpSize, typename T, typename Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int step = kWidth / 2; step >= kStride; step /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

template <typename T>
__device__ T warp_sum(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, int>) return __reduce_add_sync(kAllLanes, value);
#endif
  return warp_reduce(value, Plus{});
}

// kCount warp sums at once, as a reduce-scatter: lane i gets that of values[i % kCount]. kCount is
// a power of two, and `values` is overwritten.
template <typename T, int kCount>
__device__ T warp_sum_each(T (&values)[kCount]) {
#pragma unroll
  for (int half = kCount / 2; half > 0; half /= 2) {
    const bool upper = lane_index() & half;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const T sent = upper ? values[i] : values[i + half];
      values[i] = (upper ? values[i + half] : values[i]) + __shfl_xor_sync(kAllLanes, sent, half);
    }
  }
  return warp_reduce<kCount>(values[0], Plus{});
}

// The sum over this lane and those before it.
template <typename T>
__device__ T warp_inclusive_scan(T value) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, step);
    if (lane_index() >= step) value += earlier;
  }
  return value;
}

// Maps a float's bits to an int that sorts as the float does. The map is its own inverse.
__device__ inline int flip_negative(int bits) { return bits ^ (bits >> 31 & INT32_MAX); }

// These two ignore NaN, unless all lanes have it.
template <typename T>
__device__ T warp_min(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, int>) return __reduce_min_sync(kAllLanes, value);
  if constexpr (std::is_same_v<T, float>) {
    const int key = isnan(value) ? INT32_MAX : flip_negative(__float_as_int(value));
    return __int_as_float(flip_negative(__reduce_min_sync(kAllLanes, key)));
  }
#endif
  return warp_reduce(value, Min{});
}

template <typename T>
__device__ T warp_max(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, int>) return __reduce_max_sync(kAllLanes, value);
  if constexpr (std::is_same_v<T, float>) {
    const int key = isnan(value) ? INT32_MIN : flip_negative(__float_as_int(value));
    return __int_as_float(flip_negative(__reduce_max_sync(kAllLanes, key)));
  }
#endif
  return warp_reduce(value, Max{});
}

// Floats that are not negative sort as their bits do, with NaN last, and integers reduce in one
// instruction.
__device__ inline float warp_min_distance(float value) {
  return __int_as_float(warp_min(__float_as_int(value)));
}
__device__ inline float warp_max_distance(float value) {
  return __int_as_float(warp_max(__float_as_int(value)));
}
__device__ inline double warp_min_distance(double value) { return warp_min(value); }
__device__ inline double warp_max_distance(double value) { return warp_max(value); }

// The sum over a block of any whole number of warps, in every thread.
template <typename T>
__device__ T block_sum(T value) {
  __shared__ T of_warp[kWarpSize];
  value = warp_sum(value);
  __syncthreads();
  if (lane_index() == 0) of_warp[warp_index()] = value;
  __syncthreads();
  return warp_sum(lane_index() < warp_count() ? of_warp[lane_index()] : T{0});
}

struct BlockScan {
  int before;  // Over the threads before this one.
  int total;
};

__device__ inline BlockScan block_exclusive_scan(int value) {
  __shared__ int of_warp[kWarpSize];
  const int in_warp = warp_inclusive_scan(value);
  __syncthreads();
  if (lane_index() == kWarpSize - 1) of_warp[warp_index()] = in_warp;
  __syncthreads();
  const int own = lane_index() < warp_count() ? of_warp[lane_index()] : 0;
  return {warp_sum(lane_index() < warp_index() ? own : 0) + in_warp - value, warp_sum(own)};
}

// The size of a block that strides over `count` items.
inline int threads_for(int64_t count) {
  return count >= 1024 ? 1024 : round_up(static_cast<int>(count) + (count == 0), kWarpSize);
}

}  // namespace pointops
