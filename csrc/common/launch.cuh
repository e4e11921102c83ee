// Launching kernels.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/backend.h"
#include "common/portable.h"

namespace pointops {

inline void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("pointops: CUDA error: ") + cudaGetErrorString(status));
}

// The most shared memory that a launch of `kernel` on the current device may ask for.
template <typename Kernel>
int most_dynamic_shared_bytes(Kernel kernel) {
  int device = 0;
  int bytes = 0;
  cudaFuncAttributes declared{};
  check_cuda(cudaGetDevice(&device));
  check_cuda(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  check_cuda(cudaFuncGetAttributes(&declared, kernel));
  return bytes - static_cast<int>(declared.sharedSizeBytes);
}

struct Grid {
  int64_t blocks;
  int threads;
  int layers = 1;  // The range of blockIdx.y.
  size_t shared_bytes = 0;
};

// Launches on the op's stream, and raises if that fails. An empty grid is fine.
template <typename... Parameters, typename... Arguments>
void launch(const Cuda& cuda, void (*kernel)(Parameters...), Grid grid,
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) check_cuda(cudaErrorInvalidConfiguration);
  // Beyond 48 KB, with what it declares itself, a kernel must ask for its shared memory. It always
  // asks for the most, so that launches from other threads do not lower the limit.
  constexpr size_t kSurelyGranted = 32 * 1024;
  if (grid.shared_bytes > kSurelyGranted) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    most_dynamic_shared_bytes(kernel)));
  }
  kernel<<<dim3(grid.blocks, grid.layers), grid.threads, grid.shared_bytes, cuda.stream>>>(
      arguments...);
  check_cuda(cudaGetLastError());
}

// For kernels that give each of `count` items a thread.
inline Grid thread_each(int64_t count, int layers = 1) {
  constexpr int kThreads = 256;
  return {ceil_div(count, kThreads), kThreads, layers};
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

}  // namespace pointops
