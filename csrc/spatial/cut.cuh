// The points of a tree, and the cut that sorts a stretch of them into bins along its widest axis.
#pragma once

#include "geometry/aabb.cuh"
#include "spatial/clouds.h"

namespace pointops {

template <typename T, int kDims>
struct alignas(16) TreePoint {
  T at[kDims];  // All NaN for padding and for points that are not finite.
  int index;    // In the cloud as given.

  __device__ bool usable() const { return !isnan(at[0]); }
};

// A plain subscript would move the array out of registers.
template <typename T, int kDims>
__device__ T along(int axis, const T (&values)[kDims]) {
  T value = values[0];
#pragma unroll
  for (int other = 1; other < kDims; ++other) value = axis == other ? values[other] : value;
  return value;
}

// This lane's sample among `size` positions. The steps are uneven, so that they do not fall in with
// the rows of an image or the rings of a scan.
__device__ inline int sample_among(int size) {
  constexpr unsigned kGoldenFraction = 0x9e3779b9;
  const unsigned lane = lane_index();
  return __umulhi(__funnelshift_r(lane * kGoldenFraction, lane, bits_for(kWarpSize)), size);
}

template <typename T>
struct alignas(16) Cut {
  int axis;
  T centre;
  T per_spread;  // Half of the bins lie within a spread of the centre, the rest ever further out.

  // Each lane brings a sample. The spread is what four groups of them all cover, so that outliers
  // do not set it.
  template <int kDims>
  __device__ static Cut through(const TreePoint<T, kDims>& sample) {
    constexpr int kGroups = 4;
    const auto group = Aabb<T, kDims>::around(sample.at).template warp_union<kGroups>();
    const auto over_groups = [](T value, auto combine) {
      return warp_reduce<1, kGroups>(value, combine);
    };
    int widest = 0;
    T most = 0;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) {
      const T width = over_groups(max(group.high[axis] - group.low[axis], T{0}), Plus{});
      if (width > most) widest = axis, most = width;
    }
    const T low = over_groups(along(widest, group.low), Max{}) / 2;
    const T high = over_groups(along(widest, group.high), Min{}) / 2;
    return {widest, low + high, 1 / (abs(high - low) + std::numeric_limits<T>::min())};
  }

  // Points that are not usable have the last bin to themselves.
  template <int kBins, int kDims>
  __device__ int bin_of(const TreePoint<T, kDims>& point) const {
    constexpr float kHalf = kBins / 2;
    const float spreads = (along(axis, point.at) - centre) * per_spread;
    const float from_middle = kHalf - __fdividef(kHalf, abs(spreads) + 1);
    const float last = point.usable() ? kBins - 2 : kBins - 1;
    return static_cast<int>(fminf(kHalf + copysignf(from_middle, spreads), last));
  }
};

}  // namespace pointops
