// The steps of pointnet2.h on the GPU.

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/sampling/pointnet2.h"

namespace pointops::sampling {
namespace {

// A thread owns a point.
template <typename T>
__global__ void copy_points(const __grid_constant__ Pointnet2Sampling<T> sampling, T* candidates) {
  if (thread_index() < sampling.clouds.slots()) sampling.copy_candidate(thread_index(), candidates);
}

// A block owns a cloud.
template <typename T>
__global__ void store_cloud(const __grid_constant__ Pointnet2Sampling<T> sampling,
                            const __grid_constant__ Sampling<T> picks) {
  __shared__ int filler;
  const Clouds<T>& clouds = sampling.clouds;
  const int cloud = blockIdx.x;
  if (threadIdx.x == 0) filler = clouds.capacity;
  __syncthreads();
  for (int first = 0; first < clouds.capacity; first += blockDim.x) {
    const int index = first + threadIdx.x;
    const bool is_eligible =
        index < clouds.capacity && sampling.is_eligible(clouds.slot(cloud, index));
    const int lowest = warp_min(is_eligible ? index : clouds.capacity);
    if (lane_index() == 0) atomicMin(&filler, lowest);
    if (__syncthreads_or(is_eligible)) break;
  }
  for (int step = threadIdx.x; step < sampling.count; step += blockDim.x) {
    sampling.store(picks, cloud, step, filler < clouds.capacity ? filler : 0);
  }
}

}  // namespace

template <typename T>
void copy_candidates(const Cuda& cuda, const Pointnet2Sampling<T>& sampling, T* candidates) {
  launch(cuda, copy_points<T>, thread_per_item(sampling.clouds.slots()), sampling, candidates);
}

template <typename T>
void store_indices(const Cuda& cuda, const Pointnet2Sampling<T>& sampling,
                   const Sampling<T>& picks) {
  const int threads = threads_for(larger(sampling.count, sampling.clouds.capacity));
  launch(cuda, store_cloud<T>, Grid{sampling.clouds.count, threads}, sampling, picks);
}

template void copy_candidates(const Cuda&, const Pointnet2Sampling<float>&, float*);
template void copy_candidates(const Cuda&, const Pointnet2Sampling<double>&, double*);
template void store_indices(const Cuda&, const Pointnet2Sampling<float>&, const Sampling<float>&);
template void store_indices(const Cuda&, const Pointnet2Sampling<double>&, const Sampling<double>&);

}  // namespace pointops::sampling
