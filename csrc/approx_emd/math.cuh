// The arithmetic that the EMD kernels share.
#pragma once

#include "approx_emd/approx_emd.h"

namespace pointops::emd {

// One instruction, good to two units in the last place. Results too small to be normal are zero.
__device__ inline float fast_exp2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

__device__ inline double fast_exp2(double power) { return exp2(power); }

template <typename T>
__device__ T fourth_power(T value) {
  const T square = value * value;
  return square * square;
}

// What a weight becomes so that, times the squared distance, it gives the cost and, times the
// difference of the points, the gradient.
template <Cost kCost, typename T>
__device__ T pull_of(T weight, T squared_distance) {
  if constexpr (kCost != Cost::kEuclidean) return weight;
  return weight * (squared_distance > 0 ? rsqrt(squared_distance) : 0);
}

}  // namespace pointops::emd
