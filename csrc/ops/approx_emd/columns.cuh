// Clouds in curve order, an axis to a row. All pairs that pick a cloud share its one copy.
#pragma once

#include <algorithm>

#include "core/launch.cuh"
#include "spatial/hilbert.h"

namespace pointops::emd {

template <typename T>
struct Columns {
  const int* order;  // Null if the points were not sorted.
  T* coordinates;    // (sources, D, N), with zeros for padding.

  __device__ const T* of_pair(const Clouds<T>& picked, int pair) const {
    return coordinates + picked.slot(picked.stored_index(pair), 0) * picked.dims;
  }

  // A whole block makes this call.
  __device__ bool is_finite(const Clouds<T>& picked, int pair) const {
    const T* values = of_pair(picked, pair);
    bool finite = true;
#pragma unroll 8
    for (int64_t i = threadIdx.x; i < picked.slot(picked.dims, 0); i += blockDim.x) {
      finite &= isfinite(values[i]);
    }
    return __syncthreads_and(finite);
  }
};

template <typename T>
__global__ void gather(const __grid_constant__ Both<Clouds<T>> both,
                       const __grid_constant__ Both<Columns<T>> columns) {
  wait_for_prior_grid();
  const Clouds<T>& clouds = both[blockIdx.y];
  const SortedClouds<T> sorted{clouds, columns[blockIdx.y].order};
  if (thread_index() >= clouds.slots()) return;
  const int cloud = static_cast<int>(thread_index()) / clouds.capacity;
  const int position = static_cast<int>(thread_index()) % clouds.capacity;
  const T* point = position < clouds.length(cloud) ? sorted.point(cloud, position) : nullptr;
  T* to = columns[blockIdx.y].coordinates + clouds.slot(cloud, 0) * clouds.dims + position;
  constexpr int kAtOnce = 16;  // Reads in flight.
  for (int first = 0; first < clouds.dims; first += kAtOnce) {
    T values[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      values[i] = point != nullptr && first + i < clouds.dims ? point[first + i] : 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i < clouds.dims) to[clouds.slot(first + i, 0)] = values[i];
    }
  }
}

// Clouds up to this size keep their order.
constexpr int kTooFewToSort = 256;

template <typename T>
Both<Columns<T>> gather_columns(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y) {
  const bool sorts = x.capacity > kTooFewToSort && y.capacity > kTooFewToSort;
  const Both<const int*> orders = sorts ? hilbert_order(cuda, x, y) : Both<const int*>{};
  const Both<Columns<T>> columns{{{orders[0], cuda.scratch.take<T>(x.slots() * x.dims)},
                                  {orders[1], cuda.scratch.take<T>(y.slots() * y.dims)}}};
  launch(cuda, gather<T>, thread_per_item(std::max(x.slots(), y.slots()), 2).dependent(),
         Both<Clouds<T>>{x, y}, columns);
  return columns;
}

}  // namespace pointops::emd
