// Axis-aligned bounding boxes, and exact lower bounds on the distances to what they hold.
#pragma once

#include "common/clouds.h"
#include "common/warp.cuh"

namespace pointops {

template <typename T, int kDims>
struct Box {
  T low[kDims];
  T high[kDims];

  __device__ static Box around(const T (&point)[kDims]) {
    Box box;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) box.low[axis] = box.high[axis] = point[axis];
    return box;
  }

  // Merging passes over NaN, so this box adds nothing.
  __device__ static Box empty() {
    Box box;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) box.low[axis] = box.high[axis] = kNaN<T>;
    return box;
  }

  // The box around those of all lanes, or of every kApart-th.
  template <int kApart = 1>
  __device__ Box merged_over_warp() const {
    Box box;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) {
      box.low[axis] = warp_reduce<kApart>(low[axis], Lesser{});
      box.high[axis] = warp_reduce<kApart>(high[axis], Greater{});
    }
    return box;
  }

  template <Norm kNorm = Norm::kSquared>
  __device__ T distance_to(const Box& other) const {
    T sum = 0;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) {
      const T gap = max(low[axis] - other.high[axis], other.low[axis] - high[axis]);
      sum = add_axis<kNorm>(sum, max(gap, T{0}));
    }
    return sum;
  }

  template <Norm kNorm = Norm::kSquared>
  __device__ T distance_to(const T (&point)[kDims]) const {
    return distance_to<kNorm>(around(point));
  }
};

}  // namespace pointops
