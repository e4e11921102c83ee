// A copy of a batch in Hilbert order, as a structure of arrays (SoA). All pairs that select a cloud
// share its one copy.
#pragma once

#include <algorithm>

#include "core/launch.cuh"
#include "spatial/order/hilbert.h"

namespace pointops::emd {

template <typename T>
struct SoaClouds {
  const int* order;  // Null if the points were not sorted.
  T* coordinates;    // (stored clouds, D, N), with zeros for padding.

  __device__ const T* of_pair(const Clouds<T>& clouds, int pair) const {
    return coordinates + clouds.padded_slot(clouds.stored_index(pair), 0) * clouds.dims;
  }

  // A whole block makes this call.
  __device__ bool is_finite(const Clouds<T>& clouds, int pair) const {
    const T* values = of_pair(clouds, pair);
    bool finite = true;
#pragma unroll 8
    for (int64_t i = threadIdx.x; i < clouds.padded_slot(clouds.dims, 0); i += blockDim.x) {
      finite &= isfinite(values[i]);
    }
    return __syncthreads_and(finite);
  }
};

template <typename T>
__global__ void sort_and_transpose(const __grid_constant__ Both<Clouds<T>> both,
                                   const __grid_constant__ Both<SoaClouds<T>> soa) {
  wait_for_prior_grid();
  const Clouds<T>& clouds = both[blockIdx.y];
  const SortedClouds<T> sorted{clouds, soa[blockIdx.y].order};
  if (thread_index() >= clouds.slots()) return;
  const int cloud = static_cast<int>(thread_index()) / clouds.capacity;
  const int position = static_cast<int>(thread_index()) % clouds.capacity;
  const T* point = position < clouds.length(cloud) ? sorted.point(cloud, position) : nullptr;
  T* to = soa[blockIdx.y].coordinates + clouds.padded_slot(cloud, 0) * clouds.dims + position;
  constexpr int kLoadsInFlight = 16;
  for (int first = 0; first < clouds.dims; first += kLoadsInFlight) {
    T values[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i)
      values[i] = point != nullptr && first + i < clouds.dims ? point[first + i] : 0;
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i < clouds.dims) to[clouds.padded_slot(first + i, 0)] = values[i];
    }
  }
}

// Clouds up to this size keep their order.
constexpr int kTooFewToSort = 256;

template <typename T>
Both<SoaClouds<T>> to_soa(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y) {
  const bool sorts = x.capacity > kTooFewToSort && y.capacity > kTooFewToSort;
  const Both<const int*> orders = sorts ? hilbert_order(cuda, x, y) : Both<const int*>{};
  const Both<SoaClouds<T>> soa{{{orders[0], cuda.scratch.take<T>(x.slots() * x.dims)},
                                {orders[1], cuda.scratch.take<T>(y.slots() * y.dims)}}};
  launch(cuda, sort_and_transpose<T>,
         thread_per_item(std::max(x.slots(), y.slots()), 2).dependent(), Both<Clouds<T>>{x, y},
         soa);
  return soa;
}

}  // namespace pointops::emd
