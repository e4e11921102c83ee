// Dependent launch for kernels that run long.
#pragma once

namespace pointops {

// For long kernels: waits as `wait_for_prior_grid` does, but holds the next kernel back until the
// end. Started early, its blocks would only sit on the multiprocessors.
__device__ inline void wait_and_hold_next_grid() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

}  // namespace pointops
