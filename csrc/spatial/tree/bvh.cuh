// The bounding volume hierarchy (BVH) of each cloud of a batch, on the GPU.
//
// The tree is implicit and as wide as a warp. The points are stored in k-d order; leaf i bounds
// points 32 i to 32 i + 31, and node i of each higher level bounds nodes 32 i to 32 i + 31 of the
// level below. So there are no child pointers, and a warp loads all the children of a node at once,
// one to a lane. There is no single root: the top level is the first with at most 32 nodes.
//
// Any order of the points gives correct boxes. The order decides a search's work, never its result.
#pragma once

#include "geometry/aabb.cuh"
#include "spatial/order/point.cuh"
#include "spatial/tree/bvh.h"

namespace pointops {

// Trees are compiled for a few dimensions. Others get axes of zeros, which change no distance.
// Nearest-neighbour packets and sampling in steps are compiled only up to kMaxLowDims.
template <typename T, typename Body>
void with_low_bvh_dims(int dims, Body&& body) {
  if constexpr (std::is_same_v<T, float>) {
    with_constant<3, 4, kMaxLowDims>(larger(dims, 3), body);
  } else {
    with_constant<3, kMaxLowDims>(larger(dims, 3), body);
  }
}

// The same for any tree. With its index, a float point of 7 or 11 axes fills whole 16-byte loads.
template <typename T, typename Body>
void with_bvh_dims(int dims, Body&& body) {
  if (dims <= kMaxLowDims) return with_low_bvh_dims<T>(dims, body);
  if constexpr (std::is_same_v<T, float>) {
    with_constant<7, kMaxBvhDims>(dims, body);
  } else {
    with_constant<kMaxBvhDims>(dims, body);
  }
}

template <typename T, int kDims>
struct alignas(16) BvhNode {
  Aabb<T, kDims> box;
  int lowest_index;  // Of its valid points, or kNotFound. With it a search can skip tied nodes.

  __device__ static BvhNode empty() { return {Aabb<T, kDims>::empty(), kNotFound}; }

  __device__ BvhNode warp_union() const { return {box.warp_union(), warp_min(lowest_index)}; }
};

constexpr int kMaxBvhLevels = 6;  // Enough for 2^35 points.

// A node of this level, where leaves are level 0, spans 2^bits points.
POINTOPS_INLINE constexpr int node_bits(int level) { return kWarpBits * (level + 1); }

POINTOPS_INLINE int top_level(int length) {
  return larger(ceil_log2(length) - kWarpBits - 1, 0) / kWarpBits;
}

// The trees of a batch, as a view of one buffer. Each cloud's points are sorted within its own
// slots. Each level has one array of nodes for all clouds.
template <typename T, int kDims>
struct BvhBatch {
  using Point = BvhPoint<T, kDims>;
  using Node = BvhNode<T, kDims>;

  Point* points;
  Node* nodes;
  int64_t level_starts[kMaxBvhLevels + 1] = {};  // Within `nodes`.

  // Over all levels, there is at most one node for 31 points, and one more for each cloud and
  // level.
  static BvhSize size() {
    return {sizeof(Point) + ceil_div(sizeof(Node), kWarpSize - 1), kMaxBvhLevels * sizeof(Node)};
  }

  BvhBatch(const Clouds<T>& clouds, const void* buffer)
      : points(static_cast<Point*>(const_cast<void*>(buffer))),
        nodes(reinterpret_cast<Node*>(points + clouds.slots())) {
    for (int level = 0; level < kMaxBvhLevels; ++level) {
      level_starts[level + 1] =
          level_starts[level] + (clouds.slots() >> node_bits(level)) + clouds.count;
    }
  }
};

// One cloud's tree.
template <typename T, int kDims>
class Bvh {
 public:
  using Point = BvhPoint<T, kDims>;
  using Node = BvhNode<T, kDims>;

  __device__ Bvh(const BvhBatch<T, kDims>& batch, int cloud, int first_slot, int length)
      : length(length), first_slot(first_slot), batch_(batch), cloud_(cloud) {}

  // `clouds` are those that `batch` was built from, or a selection of them.
  __device__ Bvh(const BvhBatch<T, kDims>& batch, const Clouds<T>& clouds, int cloud)
      : Bvh(batch, clouds.stored_index(cloud),
            static_cast<int>(clouds.slot(clouds.stored_index(cloud), 0)), clouds.length(cloud)) {}

  __device__ int top() const { return top_level(length); }
  __device__ int width(int level) const { return ceil_shift(length, node_bits(level)); }

  // A node's place in the batch's `nodes`, or in any array with an entry for each. Adding the
  // cloud's number leaves room for each cloud's last, partial node, with no prefix sum.
  __device__ int64_t node_slot(int level, int index) const {
    return batch_.level_starts[level] + unsigned((first_slot >> node_bits(level)) + cloud_ + index);
  }

  __device__ Node& node(int level, int index) const {
    return batch_.nodes[node_slot(level, index)];
  }
  __device__ Node node_or_empty(int level, int index) const {
    return index < width(level) ? node(level, index) : Node::empty();
  }

  __device__ Point& point(int position) const { return batch_.points[first_slot + position]; }

  // Padding is not stored. It keeps its place, so its position is its index.
  __device__ Point point_or_invalid(int position) const {
    return position < length ? point(position) : Point::invalid(position);
  }

  const int length;
  const int first_slot;

 private:
  const BvhBatch<T, kDims>& batch_;
  const int cloud_;
};

// The buffer of the trees of `clouds`, whose `batch_indices` must be null, built in scratch memory.
template <typename T>
const void* scratch_bvh(const Cuda& cuda, const Clouds<T>& clouds);

// The same for two batches, in the launches of one. `y_bvh`, if not null, spares building y's.
template <typename T>
Both<const void*> scratch_bvhs(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y,
                               const void* y_bvh);

}  // namespace pointops
