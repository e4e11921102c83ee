// Lowers points' distances by a new pick and finds the next one, over all points or through a BVH.

#include "geometry/metric_simd.h"

using sampling::Buckets, sampling::BucketTree, sampling::Candidate, sampling::Candidates;
using sampling::kBucketLeaves, sampling::kBucketSize;

// Distances are never negative or NaN, so their bits sort as they do, and integers compare faster.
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

// Gives every child of every node its candidate.
template <typename T>
void find_candidates(const BucketTree<T>& tree) {
  for (int level = 0; level <= tree.bvh.top(); ++level) {
    for (int child = 0; child < tree.bvh.width(level) * kFanout; ++child) {
      Candidate<T> best{};
      if (child < tree.bvh.children(level)) {
        best = level == 0 ? argmax<kBucketSize>(tree.buckets.points, child * kBucketSize)
                          : argmax<kFanout>(tree.children, tree.first_child(level - 1, child));
      }
      tree.children.set(tree.first_child(level, 0) + child, best);
    }
  }
}

// One bit for each child of a node whose box is nearer to `pick` than its largest distance.
template <int kDims, typename T>
POINTOPS_INLINE uint32_t within_reach(WideNode<T> node, const T* largest, const T* pick) {
  const int dims = kDims == kDynamicDims ? node.dims : kDims;
  uint32_t children = 0;
  POINTOPS_UNROLL
  for (int i = 0; i < kFanout; i += kLanes<T>) {
    Vec<T> sum{};
    for (int axis = 0; axis < dims; ++axis) {
      sum = add_axis(
          sum, gap(load(node.low(axis) + i) - pick[axis], pick[axis] - load(node.high(axis) + i)));
    }
    children |= movemask(sum < load(largest + i)) << i;
  }
  return children;
}

// Lowers the distances under a node that `pick` can reach, and returns the node's best candidate.
template <int kDims, typename T>
Candidate<T> lower_nearby(const BucketTree<T>& tree, int level, int node,
                          const T* __restrict pick) {
  const int first = tree.first_child(level, node);
  uint32_t reached =
      within_reach<kDims>(tree.bvh.node(level, node), tree.children.distances + first, pick);
  for (; reached != 0; reached &= reached - 1) {
    const int child = lowest_bit(reached);
    const int below = node * kFanout + child;
    if (level > 0) {
      tree.children.set(first + child, lower_nearby<kDims>(tree, level - 1, below, pick));
    } else {
      lower_bucket<kDims>(tree.buckets, below, pick);
      tree.children.set(first + child,
                        argmax<kBucketSize>(tree.buckets.points, below * kBucketSize));
    }
  }
  return argmax<kFanout>(tree.children, first);
}
