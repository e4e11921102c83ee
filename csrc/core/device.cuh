// What the current device allows. A launch must ask here if it needs a cluster, more than 48 KB of
// shared memory, or all its blocks resident at once.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "core/backend.h"
#include "core/device_caps.h"
#include "core/portable.h"

namespace pointops {

constexpr int kLargestCluster = 8;  // The largest portable size.

inline void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or PyTorch would report it again.
  throw std::runtime_error(std::string("pointops: CUDA error: ") + cudaGetErrorString(status));
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check_cuda(cudaGetDevice(&device));
  check_cuda(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

// The multiprocessors that run the stream's kernels: all the device's, or a green context's share.
int multiprocessor_count(const Cuda& cuda);

// The most shared memory that a launch of `kernel` on the current device may ask for.
template <typename Kernel>
int max_dynamic_shared_bytes(Kernel kernel) {
  cudaFuncAttributes declared{};
  check_cuda(cudaFuncGetAttributes(&declared, kernel));
  return smaller(device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
                 device_caps.shared_bytes) -
         static_cast<int>(declared.sharedSizeBytes);
}

// The architecture whose code runs, as 75 for Turing. In a build for older GPUs it is below the
// device's own.
int running_architecture();

inline bool runs_hopper_code() { return running_architecture() >= 90; }

// Whether the kernels of the files named *_sm90a.cu may run. They need Hopper itself, and all of
// its shared memory.
bool runs_sm90a_code();

// The most blocks that a cluster may have, even if each fills a multiprocessor. A partition of a
// GPU, such as a MIG slice or a green context, may allow fewer than the whole one.
int max_cluster_size(const Cuda& cuda);

}  // namespace pointops
