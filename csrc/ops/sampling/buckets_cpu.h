// One cloud as the CPU samples it: its points in buckets, and a BVH over those.
#pragma once

#include <algorithm>

#include "core/backend.h"
#include "spatial/clouds.h"
#include "spatial/tree/bvh_cpu.h"

namespace pointops::sampling {

// A bucket is a run of leaves. Updating all of its distances costs less than testing each leaf's
// box.
constexpr int kBucketLeaves = 4;
constexpr int kBucketSize = kBucketLeaves * kLeafSize;

// The best next pick among some points: the farthest, and of those the lowest index.
template <typename T>
struct Candidate {
  T distance;
  int index;

  bool outranks(const Candidate& other) const {
    return distance > other.distance || (distance == other.distance && index < other.index);
  }
};

// A candidate for each point, or for each child of a node. Unused entries have distance 0.
template <typename T>
struct Candidates {
  using Index = typename Leaf<T>::Index;

  T* distances = nullptr;
  Index* indices = nullptr;

  Candidates() = default;
  Candidates(int64_t count, Scratch& scratch)
      : distances(scratch.take<T>(count)), indices(scratch.take<Index>(count)) {}

  void set(int64_t entry, Candidate<T> candidate) const {
    distances[entry] = candidate.distance;
    indices[entry] = candidate.index;
  }
};

enum class Order : uint8_t { kAsGiven, kKdTree };

// A point that is not finite has distance 0 from the start, like the filling of the last bucket.
// Its coordinates are NaN, which the minima and maxima here ignore.
template <typename T>
struct Buckets {
  int count;
  int dims;
  T* leaves;
  Candidates<T> points;

  Buckets(const T* cloud, int length, int dims, Order order, Scratch& scratch)
      : count(ceil_div(length, kBucketSize)),
        dims(dims),
        leaves(scratch.take<T>(Leaf<T>::size(dims) * count * kBucketLeaves)),
        points(int64_t{count} * kBucketSize, scratch) {
    const int64_t leaf_size = Leaf<T>::size(dims);
    std::fill(leaves + length / kLeafSize * leaf_size, leaves + leaf_size * count * kBucketLeaves,
              kNaN<T>);
    if (order == Order::kKdTree) {
      kd_sort<T>({{cloud, length, leaves}}, dims);
    } else {
      transpose(cloud, length);
    }
    for (int number = 0; number < count * kBucketLeaves; ++number) {
      const auto leaf = Leaf<T>::at(leaves, dims, number);
      for (int lane = 0; lane < kLeafSize; ++lane) {
        const int position = number * kLeafSize + lane;
        points.set(position, {std::isnan(leaf.coordinates(0)[lane]) ? 0 : kInfinity<T>,
                              order == Order::kKdTree ? leaf.index(lane) : position});
      }
    }
  }

 private:
  void transpose(const T* cloud, int length) const {
    for (int index = 0; index < length; ++index) {
      const T* point = cloud + int64_t{index} * dims;
      T* to = leaves + index / kLeafSize * Leaf<T>::size(dims) + index % kLeafSize;
      const bool finite = is_finite(point, dims);
      for (int64_t axis = 0; axis < dims; ++axis) {
        to[axis * kLeafSize] = finite ? point[axis] : kNaN<T>;
      }
    }
  }
};

// The BVH over the buckets, and the best candidate under each child of each of its nodes.
template <typename T>
struct BucketTree {
  Buckets<T> buckets;
  CpuBvh<T> bvh;
  Candidates<T> children;  // From `first_child` on. `find_candidates` fills them.

  BucketTree(const T* cloud, int length, int dims, Scratch& scratch)
      : buckets(cloud, length, dims, Order::kKdTree, scratch),
        bvh(buckets.leaves, scratch.take<T>(most_nodes() * WideNode<T>::size(dims)), length, dims,
            kBucketLeaves),
        children(most_nodes() * kFanout, scratch) {
    fit_boxes(bvh);
  }

  POINTOPS_INLINE int first_child(int level, int node) const {
    return bvh.node_slot(level, node) * kFanout;
  }

 private:
  int64_t most_nodes() const { return buckets.count / (kFanout - 1) + CpuBvh<T>::kMaxLevels; }
};

}  // namespace pointops::sampling
