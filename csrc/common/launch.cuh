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
  // Beyond 48 KB, with what it declares itself, a kernel must ask for its shared memory.
  constexpr size_t kSurelyGranted = 32 * 1024;
  if (grid.shared_bytes > kSurelyGranted) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    grid.shared_bytes));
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

// One value for x and one for y, which a kernel picks between by blockIdx.y.
template <typename T>
struct Both {
  T sides[2];

  POINTOPS_INLINE const T& operator[](int side) const { return sides[side]; }
};

}  // namespace pointops
