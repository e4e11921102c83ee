// Thread block clusters: blocks that can wait for each other and reach each other's shared memory.
// Before Hopper, every block is a cluster of one.
#pragma once

#include <cooperative_groups.h>

#include "core/device.cuh"

namespace pointops {

#if __CUDA_ARCH__ >= 900

__device__ inline int rank_in_cluster() { return cooperative_groups::this_cluster().block_rank(); }
__device__ inline void cluster_sync() { cooperative_groups::this_cluster().sync(); }

template <typename T>
__device__ T* map_shared(int rank, T* shared) {
  return cooperative_groups::this_cluster().map_shared_rank(shared, rank);
}

#else

__device__ inline int rank_in_cluster() { return 0; }
__device__ inline void cluster_sync() { __syncthreads(); }

template <typename T>
__device__ T* map_shared(int /*rank*/, T* shared) {
  return shared;
}

#endif

}  // namespace pointops
