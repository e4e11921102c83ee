// Sorts clouds into the leaves of a balanced k-d tree, on the CPU.
//
// Each step splits a run of points across its widest axis, at a given rank (Friedman,
// Bentley and Finkel, 1977). Ranks, unlike the cells of a space-filling curve, do not care how the
// points are spread, so distant clusters, outliers and duplicates cost nothing extra. The ranks are
// chosen so that every leaf is full, and every aligned run of 2, 4, 8, ... leaves is one cell.
//
// Splits are stable. So the order is the same for every instruction set and number of threads, and
// indices rise within a leaf and among equal points.
#pragma once

#include <cstring>
#include <vector>

#include "core/portable.h"

namespace pointops {

constexpr int kLeafBits = 4;
constexpr int kLeafSize = 1 << kLeafBits;  // The lanes of the widest vector.

// The leaves that hold so many points.
constexpr int leaf_count(int points) {
  return static_cast<int>(ceil_div<int64_t>(points, kLeafSize));
}

// A view of one leaf: a row of kLeafSize values for each axis, then a row of indices. Points that
// are not finite lie in the last leaves and are all NaN, as is the filling of the last leaf.
template <typename T>
struct Leaf {
  using Index = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;  // Fills a lane of T.

  const T* values;
  int dims;

  static constexpr int64_t size(int dims) { return (dims + int64_t{1}) * kLeafSize; }

  // Leaf `number` of those from `leaves` on.
  POINTOPS_INLINE static Leaf at(const T* leaves, int dims, int64_t number) {
    return {leaves + number * size(dims), dims};
  }

  POINTOPS_INLINE const T* coordinates(int axis) const {
    return values + int64_t{axis} * kLeafSize;
  }

  // The bits of an `Index` in each value. Those of the filling count on from the cloud's length.
  POINTOPS_INLINE const T* index_bits() const { return coordinates(dims); }

  // Where a point stood in its cloud.
  POINTOPS_INLINE int index(int point) const {
    Index index = 0;
    std::memcpy(&index, index_bits() + point, sizeof(index));
    return static_cast<int>(index);
  }
};

template <typename T>
struct CloudToSort {
  const T* points;  // (length, dims)
  int length;
  T* leaves;  // Room for leaf_count(length) * Leaf<T>::size(dims) values.
};

// Shares PyTorch's threads among the clouds, and within the large ones. `dims` is 1 or more.
template <typename T>
void kd_sort(const std::vector<CloudToSort<T>>& clouds, int dims);

}  // namespace pointops
