// Axis-aligned bounding boxes (AABBs), and exact lower bounds on the distances to what they hold.
#pragma once

#include "core/warp.cuh"
#include "geometry/metric.h"

namespace pointops {

template <typename T, int kDims>
struct Aabb {
  T low[kDims];
  T high[kDims];

  __device__ static Aabb around(const T (&point)[kDims]) {
    Aabb box;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) box.low[axis] = box.high[axis] = point[axis];
    return box;
  }

  // A union ignores NaN, so this box adds nothing.
  __device__ static Aabb empty() {
    Aabb box;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) box.low[axis] = box.high[axis] = kNaN<T>;
    return box;
  }

  // The union of the boxes of all lanes, or of every kStride-th.
  template <int kStride = 1>
  __device__ Aabb warp_union() const {
    Aabb box;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) {
      box.low[axis] = kStride == 1 ? warp_min(low[axis]) : warp_reduce<kStride>(low[axis], Min{});
      box.high[axis] =
          kStride == 1 ? warp_max(high[axis]) : warp_reduce<kStride>(high[axis], Max{});
    }
    return box;
  }

  template <Norm kNorm = Norm::kSquared>
  __device__ T distance_to(const Aabb& other) const {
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
