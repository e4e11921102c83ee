// The arithmetic that the EMD kernels share.
#pragma once

#include "ops/emd/approx/approx.h"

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

// The previous round's K, given this round's `k`, which is 2^power. In float32 the fourth power of
// `k` would multiply the bias of `fast_exp2`. The two clouds would then disagree on how much mass
// moved, and the last point to be matched would lose the sum of all those differences.
__device__ inline float previous_k(float /*k*/, float power) { return fast_exp2(4 * power); }
__device__ inline double previous_k(double k, double /*power*/) { return fourth_power(k); }

// Kahan's summation, a few terms at a time: moves `recent` into `total`, but for what is rounded
// off. Plain sums drop small terms and round equal ones alike, and both make or lose mass.
template <typename T>
__device__ void carry(T& recent, T& total) {
  const T sum = total + recent;
  recent -= sum - total;
  total = sum;
}

// The mass moved between two points in all rounds. A round's K is the next round's to the fourth
// power, which saves every other exponential.
template <typename T>
__device__ T match_entry(const T (&u)[kRounds], const T (&v)[kRounds], T squared_distance) {
  T sum = u[kRounds - 1] * v[kRounds - 1];
  T k = 0;
#pragma unroll
  for (int round = kRounds - 2; round >= 0; --round) {
    k = round % 2 == 0 ? fast_exp2(exponent_of<T>(round) * squared_distance) : fourth_power(k);
    sum += k * u[round] * v[round];
  }
  return sum;
}

// The factor w for which moving this mass costs w * squared distance. The gradient is w times the
// difference of the points, times `gradient_factor`.
template <Cost kCost, typename T>
__device__ T gradient_weight(T mass, T squared_distance) {
  if constexpr (kCost != Cost::kEuclidean) return mass;
  return mass * (squared_distance > 0 ? rsqrt(squared_distance) : 0);
}

}  // namespace pointops::emd
