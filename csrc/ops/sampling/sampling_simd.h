// Lowers points' distances by a new pick and finds the next one, over all points or through a BVH.

#include "geometry/metric_simd.h"

using sampling::Buckets, sampling::Bvh, sampling::Candidate, sampling::Candidates, sampling::Level;
using sampling::kBucketLeaves, sampling::kBucketSize, sampling::kFanout;

// Distances are never negative or NaN, so their bits order as they do, and integers compare sooner.
template <typename T>
POINTOPS_INLINE Ints<T> load_bits(const T* distances) {
  return (Ints<T>)load(distances);
}

template <typename T>
POINTOPS_INLINE T from_bits(IntLike<T> bits) {
  return ((Vec<T>)splat(bits))[0];
}

// The best of the `kCount` candidates from `first` on.
template <int kCount, typename T>
POINTOPS_INLINE Candidate<T> argmax(const Candidates<T>& candidates, int first) {
  Ints<T> farthest{};
  POINTOPS_UNROLL
  for (int i = 0; i < kCount; i += kLanes<T>) {
    farthest = max(farthest, load_bits(candidates.distances + first + i));
  }
  const IntLike<T> bits = lane_max(farthest);
  Ints<T> lowest = splat<IntLike<T>>(std::numeric_limits<int>::max());
  POINTOPS_UNROLL
  for (int i = 0; i < kCount; i += kLanes<T>) {
    const Ints<T> tied = load_bits(candidates.distances + first + i) == bits;
    lowest = tied ? min(lowest, load(candidates.indices + first + i)) : lowest;
  }
  return {from_bits<T>(bits), static_cast<int>(lane_min(lowest))};
}

template <int kDims, typename T>
POINTOPS_INLINE void lower_bucket(const Buckets<T>& buckets, int bucket, const T* pick) {
  const int dims = kDims == kDynamicDims ? buckets.dims : kDims;
  for (int lane = 0; lane < kLeafSize; lane += kLanes<T>) {
    Vec<T> sums[kBucketLeaves] = {};
    for (int axis = 0; axis < dims; ++axis) {
      POINTOPS_UNROLL
      for (int i = 0; i < kBucketLeaves; ++i) {
        const auto leaf = Leaf<T>::at(buckets.leaves, dims, int64_t{bucket} * kBucketLeaves + i);
        sums[i] = add_axis(sums[i], load(leaf.coordinates(axis) + lane) - pick[axis]);
      }
    }
    T* distances = buckets.points.distances + int64_t{bucket} * kBucketSize + lane;
    POINTOPS_UNROLL
    for (int64_t i = 0; i < kBucketLeaves; ++i) {
      store(distances + i * kLeafSize, min(sums[i], load(distances + i * kLeafSize)));
    }
  }
}

// Lowers every bucket in [begin, end) and returns their best candidate. The points must be in index
// order, so that the first of a lane's ties has the lowest index.
template <int kDims, typename T>
Candidate<T> lower_all(const Buckets<T> buckets, int begin, int end, const T* __restrict pick) {
  Ints<T> farthest{};
  Ints<T> indices{};
  for (int bucket = begin; bucket < end; ++bucket) {
    lower_bucket<kDims>(buckets, bucket, pick);
    POINTOPS_UNROLL
    for (int i = 0; i < kBucketSize; i += kLanes<T>) {
      const int position = bucket * kBucketSize + i;
      const Ints<T> bits = load_bits(buckets.points.distances + position);
      indices = bits > farthest ? load(buckets.points.indices + position) : indices;
      farthest = max(farthest, bits);
    }
  }
  const IntLike<T> bits = lane_max(farthest);
  indices = farthest == bits ? indices : std::numeric_limits<int>::max();
  return {from_bits<T>(bits), static_cast<int>(lane_min(indices))};
}

// Makes a node's interval on one axis the bound of `kRows` rows of others. NaN is passed over.
template <int kRows, typename T>
POINTOPS_INLINE void fit_interval(const Level<T>& level, int node, int axis, const T* lows,
                                  const T* highs, int64_t row_stride = 0) {
  static_assert(kFanout == kLeafSize);
  Vec<T> low = splat(kInfinity<T>);
  Vec<T> high = -low;
  for (int row = 0; row < kRows; ++row) {
    for (int lane = 0; lane < kFanout; lane += kLanes<T>) {
      low = min(load(lows + row * row_stride + lane), low);
      high = max(load(highs + row * row_stride + lane), high);
    }
  }
  level.low(node / kFanout, axis)[node % kFanout] = lane_min(low);
  level.high(node / kFanout, axis)[node % kFanout] = lane_max(high);
}

// Gives every node its AABB and its candidate.
template <typename T>
void fit_boxes(const Bvh<T>& bvh) {
  const Buckets<T>& buckets = bvh.buckets;
  const int dims = buckets.dims;
  for (int bucket = 0; bucket < buckets.count; ++bucket) {
    const auto first = Leaf<T>::at(buckets.leaves, dims, int64_t{bucket} * kBucketLeaves);
    for (int axis = 0; axis < dims; ++axis) {
      const T* row = first.coordinates(axis);
      fit_interval<kBucketLeaves>(bvh.levels[0], bucket, axis, row, row, Leaf<T>::size(dims));
    }
    bvh.levels[0].nodes.set(bucket, argmax<kBucketSize>(buckets.points, bucket * kBucketSize));
  }
  for (int height = 1; height <= bvh.top; ++height) {
    const Level<T>& level = bvh.levels[height];
    const Level<T>& below = bvh.levels[height - 1];
    for (int node = 0; node < level.count; ++node) {
      for (int axis = 0; axis < dims; ++axis) {
        fit_interval<1>(level, node, axis, below.low(node, axis), below.high(node, axis));
      }
      level.nodes.set(node, argmax<kFanout>(below.nodes, node * kFanout));
    }
  }
}

// One bit for each node of a group whose box is nearer to `pick` than its largest distance.
template <int kDims, typename T>
POINTOPS_INLINE uint32_t within_reach(const Level<T>& level, int group, const T* pick) {
  const int dims = kDims == kDynamicDims ? level.dims : kDims;
  uint32_t nodes = 0;
  POINTOPS_UNROLL
  for (int i = 0; i < kFanout; i += kLanes<T>) {
    Vec<T> sum{};
    for (int axis = 0; axis < dims; ++axis) {
      sum = add_axis(sum, gap(load(level.low(group, axis) + i) - pick[axis],
                              pick[axis] - load(level.high(group, axis) + i)));
    }
    nodes |= movemask(sum < load(level.nodes.distances + group * kFanout + i)) << i;
  }
  return nodes;
}

// Lowers the buckets under a group that `pick` can reach, and returns the group's best candidate.
template <int kDims, typename T>
Candidate<T> lower_nearby(const Bvh<T>& bvh, int height, int group, const T* __restrict pick) {
  const Level<T>& level = bvh.levels[height];
  for (uint32_t left = within_reach<kDims>(level, group, pick); left != 0; left &= left - 1) {
    const int node = group * kFanout + lowest_bit(left);
    if (height > 0) {
      level.nodes.set(node, lower_nearby<kDims>(bvh, height - 1, node, pick));
    } else {
      lower_bucket<kDims>(bvh.buckets, node, pick);
      level.nodes.set(node, argmax<kBucketSize>(bvh.buckets.points, node * kBucketSize));
    }
  }
  return argmax<kFanout>(level.nodes, group * kFanout);
}
