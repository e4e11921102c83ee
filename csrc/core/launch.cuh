// Launching kernels.
#pragma once

#include "core/device.cuh"

namespace pointops {

struct Grid {
  int64_t blocks;
  int threads;
  int blocks_y = 1;
  size_t shared_bytes = 0;
  int cluster = 1;  // Blocks in a thread block cluster. At most `max_cluster_size`.
  bool is_dependent = false;
  bool is_cooperative = false;  // All blocks run at once, and so can wait for each other.

  // Asks for programmatic dependent launch, with which a kernel starts while the one before it
  // ends. The kernel must call `wait_for_prior_grid` before it touches memory.
  Grid dependent() const {
    return {blocks, threads, blocks_y, shared_bytes, cluster, runs_hopper_code()};
  }
};

// Waits until the prior kernel's writes are visible, and lets the next kernel start its launch.
__device__ inline void wait_for_prior_grid() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// For long kernels: waits as `wait_for_prior_grid` does, but holds the next kernel back until the
// end. Started early, its blocks would only sit on the multiprocessors.
__device__ inline void wait_and_hold_next_grid() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

class LaunchConfig {
 public:
  template <typename Kernel>
  LaunchConfig(const Cuda& cuda, Kernel kernel, Grid grid)
      : config_{dim3(grid.blocks, grid.blocks_y),
                dim3(grid.threads),
                grid.shared_bytes,
                cuda.stream,
                attributes_,
                0} {
    if (grid.blocks > INT32_MAX) check_cuda(cudaErrorInvalidConfiguration);
    // A kernel must opt in to more than 48 KB of shared memory, static and dynamic together. It
    // always opts in to the maximum, so that launches from other threads do not lower the limit.
    constexpr size_t kSafeWithoutOptIn = 16 * 1024;
    if (grid.shared_bytes > kSafeWithoutOptIn) {
      check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      max_dynamic_shared_bytes(kernel)));
    }
    if (grid.cluster > device_caps.cluster) check_cuda(cudaErrorInvalidClusterSize);
    if (grid.cluster > 1) {
      add(cudaLaunchAttributeClusterDimension).clusterDim = {unsigned(grid.cluster), 1, 1};
    }
    if (grid.is_cooperative) add(cudaLaunchAttributeCooperative).cooperative = 1;
    if (grid.is_dependent) {
      add(cudaLaunchAttributeProgrammaticStreamSerialization)
          .programmaticStreamSerializationAllowed = 1;
    }
  }
  LaunchConfig(const LaunchConfig&) = delete;

  const cudaLaunchConfig_t* get() const { return &config_; }

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    attributes_[config_.numAttrs].id = id;
    return attributes_[config_.numAttrs++].val;
  }

  cudaLaunchAttribute attributes_[3];
  cudaLaunchConfig_t config_;
};

// Launches on the op's stream, and raises if that fails. An empty grid is fine.
template <typename... Parameters, typename... Arguments>
void launch(const Cuda& cuda, void (*kernel)(Parameters...), Grid grid,
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  check_cuda(cudaLaunchKernelEx(LaunchConfig(cuda, kernel, grid).get(), kernel, arguments...));
}

// A cooperative grid of up to `blocks` blocks: as many as can run at once on the stream.
template <typename Kernel>
Grid cooperative_grid(const Cuda& cuda, Kernel kernel, int64_t blocks, int threads) {
  int per_multiprocessor = 0;
  check_cuda(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, kernel, threads, 0));
  Grid grid{smaller<int64_t>(blocks, per_multiprocessor * multiprocessor_count(cuda)), threads};
  grid.is_cooperative = true;
  return grid;
}

// For kernels that give each of `count` items a thread.
inline Grid thread_per_item(int64_t count, int blocks_y = 1) {
  constexpr int kThreads = 256;
  return {ceil_div(count, kThreads), kThreads, blocks_y};
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

}  // namespace pointops
