// Pooling over the cells of a grid in each box, as in Part-A2 (Shi et al., 2020).
#pragma once

#include "ops/roi/roi.h"

namespace pointops::roi {

struct CellGrid {
  int size[3];  // Along the box's own x, y and z. The last is the fastest.

  POINTOPS_INLINE int cells() const { return size[0] * size[1] * size[2]; }

  // The cell of a point inside `box`, whose seven numbers are `values`. A point in the margin goes
  // to the nearest cell.
  template <typename T>
  POINTOPS_INLINE int cell_of(const T* point, const RotatedBox<T>& box, const T* values) const {
    const auto local = box.to_local(point[0], point[1], point[2]);
    int cell = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const T length = values[3 + axis];
      const T place = (local.at[axis] + length / 2) / (length / static_cast<T>(size[axis]));
      const T last = static_cast<T>(size[axis] - 1);
      cell = cell * size[axis] + static_cast<int>(smaller(larger(T{0}, place), last));
    }
    return cell;
  }
};

// The points that a cell pooled: how many, and the highest index among them.
struct CellPoints {
  int count;
  int last;
};

// The results start as zeros, which is the answer for an empty cell.
template <typename F>
struct GridPool {
  CellGrid grid;
  Reduce reduce;
  int channels;
  int max_points;
  const F* features;   // (B, N, C)
  F* pooled;           // (R, cells, C)
  CellPoints* points;  // (R, cells)
  int* argmax;         // (R, cells, C), for kMax only.
};

// The backward pass, which writes all of `feature_grads`.
template <typename F>
struct GridPoolBackward {
  CellGrid grid;
  Reduce reduce;
  int channels;
  const F* grad;  // (R, cells, C)
  const CellPoints* points;
  const int* argmax;
  F* feature_grads;  // (B, N, C)

  // Adds a cell's gradient to `count` channels of one of its points. Cells are numbered through all
  // regions.
  POINTOPS_INLINE void add(int64_t cell, int point, int first_channel, int count, F* sums) const {
    const int64_t first = cell * channels + first_channel;
    if (reduce == Reduce::kMax) {
      for (int c = 0; c < count; ++c) sums[c] += argmax[first + c] == point ? grad[first + c] : 0;
      return;
    }
    const CellPoints pooled = points[cell];
    if (point > pooled.last) return;
    const F weight = reduce == Reduce::kMean ? 1 / static_cast<F>(pooled.count) : 1;
    for (int c = 0; c < count; ++c) sums[c] += grad[first + c] * weight;
  }
};

// F is float or double.
template <typename T, typename F>
void pool_grid(Cpu cpu, const Boxes<T>& boxes, const GridPool<F>& pool);
template <typename T, typename F>
void pool_grid(const Cuda& cuda, const Boxes<T>& boxes, const GridPool<F>& pool);

template <typename T, typename F>
void pool_grid_backward(Cpu cpu, const Boxes<T>& boxes, const GridPoolBackward<F>& args);
template <typename T, typename F>
void pool_grid_backward(const Cuda& cuda, const Boxes<T>& boxes, const GridPoolBackward<F>& args);

#define POINTOPS_INSTANTIATE_GRID_POOL(Backend, T, F)                    \
  template void pool_grid(Backend, const Boxes<T>&, const GridPool<F>&); \
  template void pool_grid_backward(Backend, const Boxes<T>&, const GridPoolBackward<F>&);

}  // namespace pointops::roi
