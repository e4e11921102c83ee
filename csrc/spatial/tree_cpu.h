// Search trees on the CPU. Each axis is an array of its own, so that vectors load whole families.
#pragma once

#include <algorithm>

#include "spatial/hilbert.h"
#include "spatial/search.h"
#include "spatial/tree_shape_cpu.h"

namespace pointops {

constexpr int kFanout = 16;  // The lanes of the widest vector.

template <typename T, int kDims>
struct Leaf {
  T at[kDims][kFanout];  // All NaN for padding and for points that are not finite.
  int index[kFanout];    // In the cloud as given.
};

template <typename T, int kDims>
struct Family {
  T low[kDims][kFanout];
  T high[kDims][kFanout];
  int lowest_index[kFanout];  // Lets a search pass over ties. kNotFound if the node is empty.

  void clear() {
    for (int axis = 0; axis < kDims; ++axis) {
      std::fill_n(low[axis], kFanout, kInfinity<T>);
      std::fill_n(high[axis], kFanout, -kInfinity<T>);
    }
    std::fill_n(lowest_index, kFanout, kNotFound);
  }

  // Makes `node` the bound of sixteen boxes, or of points. NaN is passed over.
  void bound(int node, const T (&lows)[kDims][kFanout], const T (&highs)[kDims][kFanout],
             const int (&indices)[kFanout]) {
    for (int i = 0; i < kFanout; ++i) {
      if (std::isnan(lows[0][i])) continue;
      for (int axis = 0; axis < kDims; ++axis) {
        low[axis][node] = std::min(low[axis][node], lows[axis][i]);
        high[axis][node] = std::max(high[axis][node], highs[axis][i]);
      }
      lowest_index[node] = std::min(lowest_index[node], indices[i]);
    }
  }
};

// A tree for each cloud of a batch.
template <typename T, int kDims>
class CpuTrees {
 public:
  CpuTrees(const Clouds<T>& clouds, Scratch& scratch)
      : shape(clouds.capacity, kFanout),
        clouds_(clouds),
        leaves_(scratch.take<Leaf<T, kDims>>(int64_t{clouds.count} * shape.width[0])),
        families_(scratch.take<Family<T, kDims>>(int64_t{clouds.count} * shape.nodes / kFanout)) {}

  Leaf<T, kDims>& leaf(int cloud, int node) const {
    return leaves_[int64_t{cloud} * shape.width[0] + node];
  }

  // The nodes of `level` under one parent.
  Family<T, kDims>& family(int cloud, int level, int parent) const {
    return families_[(int64_t{cloud} * shape.nodes + shape.start[level]) / kFanout + parent];
  }

  void build(int cloud) const {
    gather_leaves(cloud);
    for (int level = 0; level <= shape.top; ++level) {
      for (int node = 0; node < shape.width[level]; ++node) {
        Family<T, kDims>& siblings = family(cloud, level, node / kFanout);
        if (node % kFanout == 0) siblings.clear();
        if (level == 0) {
          const auto& points = leaf(cloud, node);
          siblings.bound(node % kFanout, points.at, points.at, points.index);
        } else {
          const auto& children = family(cloud, level - 1, node);
          siblings.bound(node % kFanout, children.low, children.high, children.lowest_index);
        }
      }
    }
  }

  const TreeShape shape;

 private:
  void gather_leaves(int cloud) const {
    const int length = clouds_.length(cloud);
    Scratch scratch;
    int* order = scratch.take<int>(length);
    hilbert_order(clouds_, cloud, order);
    for (int position = 0; position < shape.points; ++position) {
      const int index = position < length ? order[position] : position;
      const T* point = position < length ? clouds_.point(cloud, index) : nullptr;
      const bool usable = point != nullptr && is_finite(point, kDims);
      Leaf<T, kDims>& to = leaf(cloud, position / kFanout);
      for (int axis = 0; axis < kDims; ++axis) {
        to.at[axis][position % kFanout] = usable ? point[axis] : kNaN<T>;
      }
      to.index[position % kFanout] = index;
    }
  }

  Clouds<T> clouds_;
  Leaf<T, kDims>* leaves_;
  Family<T, kDims>* families_;
};

}  // namespace pointops
