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

// Never launched. Its attributes tell which of the compiled architectures the driver chose.
static __global__ void probe() {}

// The architecture whose code runs, as 75 for Turing. In a build for older GPUs it is below the
// device's own.
static inline int running_architecture() {
  thread_local int known_device = -1;
  thread_local int answer = 0;
  int device = 0;
  check_cuda(cudaGetDevice(&device));
  if (device != known_device) {
    cudaFuncAttributes attributes{};
    check_cuda(cudaFuncGetAttributes(&attributes, probe));
    answer = attributes.ptxVersion;
    known_device = device;
  }
  return answer;
}

static inline bool runs_hopper_code() { return running_architecture() >= 90; }

// The most blocks that a cluster may have, even if each fills a multiprocessor. A partition of a
// GPU, such as a MIG slice or a green context, may allow fewer than the whole one.
static inline int max_cluster_size(const Cuda& cuda) {
  if (!runs_hopper_code()) return 1;
  thread_local int known_device = -1;
  thread_local int known_multiprocessors = 0;
  thread_local int answer = 1;
  int device = 0;
  check_cuda(cudaGetDevice(&device));
  const int multiprocessors = multiprocessor_count(cuda);
  if (device != known_device || multiprocessors != known_multiprocessors) {
    const int bytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    check_cuda(cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    const cudaLaunchConfig_t config{dim3(kLargestCluster), dim3(1024), static_cast<size_t>(bytes),
                                    cuda.stream,           nullptr,    0};
    check_cuda(cudaOccupancyMaxPotentialClusterSize(&answer, probe, &config));
    known_device = device;
    known_multiprocessors = multiprocessors;
  }
  return larger(1, smaller(answer, smaller(kLargestCluster, device_caps.cluster)));
}

}  // namespace pointops
