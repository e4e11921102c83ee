// A point as the k-d order moves it and as a BVH stores it: its coordinates and its index.
#pragma once

#include "spatial/clouds.h"

namespace pointops {

template <typename T, int kDims>
struct alignas(16) BvhPoint {
  T at[kDims];  // All NaN for padding and for points that are not finite.
  int index;    // In the cloud as given.

  __device__ bool is_valid() const { return !isnan(at[0]); }

  __device__ static BvhPoint invalid(int index) {
    BvhPoint point{{}, index};
#pragma unroll
    for (T& coordinate : point.at) coordinate = kNaN<T>;
    return point;
  }
};

// Reads the points of one cloud, in their given order.
template <typename T, int kDims>
struct PointReader {
  const T* points;
  int length;
  int dims;

  __device__ PointReader(const Clouds<T>& clouds, int cloud)
      : points(clouds.point(cloud, 0)), length(clouds.length(cloud)), dims(clouds.dims) {}

  // For a point that is known to exist and to be finite.
  __device__ BvhPoint<T, kDims> unchecked(int index) const {
    BvhPoint<T, kDims> point{{}, index};
    const T* given = points + int64_t{index} * dims;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) point.at[axis] = axis < dims ? __ldg(given + axis) : 0;
    return point;
  }

  __device__ BvhPoint<T, kDims> operator[](int index) const {
    const auto invalid = BvhPoint<T, kDims>::invalid(index);
    const auto point = index < length ? unchecked(index) : invalid;
    return is_finite(point.at, kDims) ? point : invalid;
  }
};

}  // namespace pointops
