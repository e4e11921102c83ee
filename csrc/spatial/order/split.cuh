// Splits of a k-d tree, estimated from 32 sample points, one in each lane of a warp.
//
// A split maps each point of a segment to a bin along the segment's widest axis. A counting sort by
// bin then stands in for finding the median. Invalid points have the last bin to themselves.
#pragma once

#include "core/warp_sort.cuh"
#include "geometry/aabb.cuh"
#include "spatial/order/point.cuh"

namespace pointops {

// This lane's sample among `size` positions. The samples are unevenly spaced: even steps
// could hit the same column in every row of an image, or the same angle in every ring of a scan.
__device__ inline int sample_position(int size) {
  constexpr unsigned kGoldenFraction = 0x9e3779b9;
  const unsigned lane = lane_index();
  return __umulhi(__funnelshift_r(lane * kGoldenFraction, lane, kWarpBits), size);
}

// The samples are bounded in four subsets, so that one outlier does not decide a split.
constexpr int kSampleSubsets = 4;

template <typename T, int kDims>
__device__ Aabb<T, kDims> subset_box(const BvhPoint<T, kDims>& sample) {
  return Aabb<T, kDims>::around(sample.at).template warp_union<kSampleSubsets>();
}

template <typename T, int kDims>
__device__ int widest_axis(const Aabb<T, kDims>& subset) {
  int widest = 0;
  T most = 0;
#pragma unroll
  for (int axis = 0; axis < kDims; ++axis) {
    const T own = max(subset.high[axis] - subset.low[axis], T{0});
    const T width = warp_reduce<1, kSampleSubsets>(own, Plus{});
    if (width > most) widest = axis, most = width;
  }
  return widest;
}

// A cheap split into two halves. Half of the bins cover the range that all subsets share, and the
// rest grow ever wider towards infinity.
template <typename T>
struct alignas(16) MedianSplit {
  int axis;
  T centre;
  T scale;  // Maps the shared range to [-1, 1].

  template <int kDims>
  __device__ static MedianSplit estimate(const BvhPoint<T, kDims>& sample) {
    const Aabb<T, kDims> subset = subset_box(sample);
    const int axis = widest_axis(subset);
    const T low = warp_reduce<1, kSampleSubsets>(select_at(subset.low, axis), Max{}) / 2;
    const T high = warp_reduce<1, kSampleSubsets>(select_at(subset.high, axis), Min{}) / 2;
    return {axis, low + high, 1 / (abs(high - low) + std::numeric_limits<T>::min())};
  }

  template <int kBins, int kDims>
  __device__ int bin_of(const BvhPoint<T, kDims>& point) const {
    constexpr float kHalf = kBins / 2;
    const float scaled = (select_at(point.at, axis) - centre) * scale;
    const float from_middle = kHalf - __fdividef(kHalf, abs(scaled) + 1);
    const float last = point.is_valid() ? kBins - 2 : kBins - 1;
    return static_cast<int>(fminf(kHalf + copysignf(from_middle, scaled), last));
  }
};

// A split into many parts, as in sample sort: the sorted samples are quantiles, and the gap between
// two of them is cut into equal bins. So bins are narrow wherever points are dense, however far
// apart their clusters lie. It lives in shared memory.
//
// Equal coordinates are split by index. Duplicates then lie in index order, and a search finds
// those that win the tie in the first leaves that it visits.
template <typename T>
struct QuantileSplit {
  struct alignas(2 * sizeof(T)) Key {
    T value;
    int index;

    __device__ bool operator<(const Key& other) const {
      return (value < other.value) | ((value == other.value) & (index < other.index));
    }
  };

  int axis;
  Key quantiles[kWarpSize];

  template <int kDims>
  __device__ void estimate(const BvhPoint<T, kDims>& sample) {
    const int widest = widest_axis(subset_box(sample));
    const T own = sample.is_valid() ? select_at(sample.at, widest) : kInfinity<T>;
    quantiles[lane_index()] = warp_sort(Key{own, sample.index});
    if (lane_index() == 0) axis = widest;
  }

  template <int kBins, int kDims>
  __device__ int bin_of(const BvhPoint<T, kDims>& point) const {
    constexpr int kBinsPerGap = kBins / kWarpSize;
    const Key key{select_at(point.at, axis), point.index};
    int gap = 0;
#pragma unroll
    for (int step = kWarpSize / 2; step > 0; step /= 2) {
      if (quantiles[gap + step] < key) gap += step;
    }
    gap = min(gap, kWarpSize - 2);
    const Key low = quantiles[gap];
    const Key high = quantiles[gap + 1];
    const bool is_tied = (key.value == low.value) & (key.value == high.value);
    const float fraction = is_tied ? __fdividef(key.index - low.index, high.index - low.index)
                                   : __fdividef(key.value - low.value, high.value - low.value);
    // The first and the last gap also get half a gap's bins for the points beyond them.
    const float bin = (gap + 0.5F + fraction) * kBinsPerGap;
    const int bounded = static_cast<int>(fminf(fmaxf(bin, 0), kBins - 2));
    return point.is_valid() ? bounded : kBins - 1;
  }
};

}  // namespace pointops
