// The three ways to sample on the GPU, and the order of points that they share.
#pragma once

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/sampling/sampling.h"
#include "spatial/tree/bvh.cuh"

namespace pointops::sampling {

// The distance of a point that cannot be picked: it has been, or it is not finite.
template <typename T>
constexpr T kSpent = -1;

// A point's place in the order of picks: by falling distance, then by rising index.
template <typename T>
struct alignas(2 * sizeof(T)) Rank {
  T distance;
  int index;

  __device__ static Rank last() { return {kSpent<T>, kNotFound}; }

  __device__ bool is_above(const Rank& other) const {
    return (distance > other.distance) | ((distance == other.distance) & (index < other.index));
  }

  __device__ Rank warp_first() const {
    const T largest = warp_max_distance(distance);
    return {largest, warp_min(distance == largest ? index : kNotFound)};
  }
};

// One pick a step, for the clouds of at most `max_length` points, up to kMaxLowDims dimensions.
template <typename T>
void sample_in_steps(const Cuda& cuda, const Sampling<T>& sampling, int max_length);

// The largest `max_length` that `sample_in_steps` takes.
template <typename T>
int longest_for_steps(int dims);

// Many picks a round, for the clouds that are longer than `max_length`, up to kMaxBvhDims
// dimensions.
template <typename T>
void sample_in_rounds(const Cuda& cuda, const Sampling<T>& sampling, int max_length);

// One pick a step, for the clouds of at most `max_length` points, in any dimension.
template <typename T>
void sample_features(const Cuda& cuda, const Sampling<T>& sampling, int max_length);

// Stores each cloud's picks in the order of their ranks, from step 1 on. A cloud's picks lie at the
// start of its slots in `picks`, which this overwrites.
template <typename T>
void store_by_rank(const Cuda& cuda, const Sampling<T>& sampling, Rank<T>* picks,
                   const int* pick_counts);

}  // namespace pointops::sampling
