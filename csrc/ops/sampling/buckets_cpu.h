// One cloud as the CPU samples it: its points in buckets, and a BVH over those.
#pragma once

#include <algorithm>

#include "core/backend.h"
#include "spatial/clouds.h"
#include "spatial/order/kd_order_cpu.h"

namespace pointops::sampling {

// A bucket is a run of leaves. Lowering a whole one costs less than a branch for each leaf would.
constexpr int kBucketLeaves = 4;
constexpr int kBucketSize = kBucketLeaves * kLeafSize;

constexpr int kFanout = 16;  // The lanes of the widest vector.

// The best next pick among some points: the farthest, and of those the lowest index.
template <typename T>
struct Candidate {
  T distance;
  int index;

  bool outranks(const Candidate& other) const {
    return distance > other.distance || (distance == other.distance && index < other.index);
  }
};

// A candidate for each point, or for each node of a level. Unused entries have distance 0.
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
// Its coordinates are NaN, which no minimum or maximum takes up.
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

// One level of the BVH, in groups of kFanout siblings. Group i is the children of node i above.
template <typename T>
struct Level {
  int count = 0;
  int dims = 0;
  T* boxes = nullptr;  // (groups, dims, 2, kFanout): each node's AABB.
  Candidates<T> nodes;

  Level() = default;
  Level(int count, int dims, Scratch& scratch)
      : count(count),
        dims(dims),
        boxes(scratch.take<T>(int64_t{groups()} * dims * 2 * kFanout)),
        nodes(int64_t{groups()} * kFanout, scratch) {
    std::fill_n(boxes, int64_t{groups()} * dims * 2 * kFanout, kNaN<T>);
    for (int node = count; node < groups() * kFanout; ++node) nodes.set(node, {});
  }

  int groups() const { return ceil_div(count, kFanout); }
  T* low(int group, int axis) const { return boxes + (int64_t{group} * dims + axis) * 2 * kFanout; }
  T* high(int group, int axis) const { return low(group, axis) + kFanout; }
};

template <typename T>
struct Bvh {
  static constexpr int kMaxLevels = 7;  // Enough for 2^31 points.

  Buckets<T> buckets;
  Level<T> levels[kMaxLevels];  // The nodes of level 0 are the buckets.
  int top = 0;                  // The level that has one group.

  // `fit_boxes` fills the levels.
  Bvh(const Buckets<T>& buckets, Scratch& scratch) : buckets(buckets) {
    levels[0] = {buckets.count, buckets.dims, scratch};
    for (; levels[top].groups() > 1; ++top) {
      levels[top + 1] = {levels[top].groups(), buckets.dims, scratch};
    }
  }
};

}  // namespace pointops::sampling
