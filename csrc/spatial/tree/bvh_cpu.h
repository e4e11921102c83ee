// The CPU's bounding volume hierarchy: k-d leaves of 16 points under wide nodes of 16 children.
//
// The tree is implicit. Node i of level 0 has leaves 16 i to 16 i + 15 as its children, and node i
// of a higher level has those nodes of the level below. The shape follows from the cloud's length,
// and a cloud's place in the buffer from its first slot, so the buffer holds no pointers.
#pragma once

#include <vector>

#include "spatial/order/kd_order_cpu.h"
#include "spatial/tree/bvh.h"

namespace pointops {

constexpr int kFanout = kLeafSize;

// A view of a wide node. Each row has a value for every child: two rows an axis for their AABBs,
// and a row for their lowest indices. A child without finite points has an inverted, infinite box
// and the index kNotFound, so no search enters it.
template <typename T>
struct WideNode {
  T* values;
  int dims;

  static constexpr int64_t size(int dims) { return (2 * int64_t{dims} + 1) * kFanout; }

  POINTOPS_INLINE T* low(int axis) const { return values + int64_t{axis} * 2 * kFanout; }
  POINTOPS_INLINE T* high(int axis) const { return low(axis) + kFanout; }
  POINTOPS_INLINE T* lowest_index_bits() const { return low(dims); }  // As a leaf's indices.
};

// A view of one cloud's tree. Each child of a node of level 0 is a run of `leaves_per_child`
// leaves, which must all exist. Searches take one; sampling takes several.
template <typename T>
class CpuBvh {
 public:
  static constexpr int kMaxLevels = 7;  // Enough for 2^31 points.

  CpuBvh(T* leaves, T* nodes, int length, int dims, int leaves_per_child = 1)
      : leaves_(leaves), nodes_(nodes), dims_(dims), leaves_per_child_(leaves_per_child) {
    children_[0] = ceil_div(leaf_count(length), leaves_per_child);
    for (; width(top_) > 1; ++top_) {
      first_node_[top_ + 1] = first_node_[top_] + width(top_);
      children_[top_ + 1] = width(top_);
    }
  }

  POINTOPS_INLINE int dims() const { return dims_; }
  POINTOPS_INLINE int top() const { return top_; }  // The root's level.
  POINTOPS_INLINE int leaves_per_child() const { return leaves_per_child_; }

  // The nodes of a level, and the children that they have between them.
  POINTOPS_INLINE int width(int level) const { return ceil_div(children_[level], kFanout); }
  POINTOPS_INLINE int children(int level) const { return children_[level]; }

  POINTOPS_INLINE Leaf<T> leaf(int number) const { return Leaf<T>::at(leaves_, dims_, number); }

  // A node's place among those of all levels. The root comes last.
  POINTOPS_INLINE int node_slot(int level, int number) const { return first_node_[level] + number; }

  POINTOPS_INLINE WideNode<T> node(int level, int number) const {
    return {nodes_ + node_slot(level, number) * WideNode<T>::size(dims_), dims_};
  }

 private:
  T* leaves_;
  T* nodes_;
  int dims_;
  int leaves_per_child_;
  int top_ = 0;
  int children_[kMaxLevels] = {};
  int first_node_[kMaxLevels] = {};
};

// Fits all the boxes of a tree to its leaves, on the calling thread.
template <typename T>
void fit_boxes(const CpuBvh<T>& bvh);

// A view of a batch's buffer: all the leaves, then all the nodes.
template <typename T>
class CpuBvhBatch {
 public:
  // A cloud of n points has at most n / 2^bits + 1 nodes, as it has n / 2^kLeafBits + 1 leaves.
  static constexpr int kPointsPerNodeBits = 7;

  // Of a selection, the buffer holds the stored clouds.
  CpuBvhBatch(const Clouds<T>& clouds, const void* buffer)
      : clouds_(clouds.stored()), buffer_(static_cast<T*>(const_cast<void*>(buffer))) {}

  const Clouds<T>& clouds() const { return clouds_; }

  T* leaves(int cloud) const { return leaves_from(clouds_.slot(cloud, 0), cloud); }

  CpuBvh<T> operator[](int cloud) const {
    const int64_t first_node = (clouds_.slot(cloud, 0) >> kPointsPerNodeBits) + cloud;
    T* nodes = leaves_from(clouds_.slots(), clouds_.count);
    return {leaves(cloud), nodes + first_node * WideNode<T>::size(clouds_.dims),
            clouds_.length(cloud), clouds_.dims};
  }

 private:
  T* leaves_from(int64_t slot, int cloud) const {
    return buffer_ + ((slot >> kLeafBits) + cloud) * Leaf<T>::size(clouds_.dims);
  }

  Clouds<T> clouds_;
  T* buffer_;
};

// The BVHs of two batches, built together in `scratch`. `y_bvh`, if not null, spares building y's.
template <typename T>
Both<CpuBvhBatch<T>> build_bvhs(Scratch& scratch, const Clouds<T>& x, const Clouds<T>& y,
                                const void* y_bvh);

}  // namespace pointops
