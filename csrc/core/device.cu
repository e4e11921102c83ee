#include <cuda.h>

#include "core/device.cuh"

namespace pointops {
namespace {

// Never launched. Its attributes tell which of the compiled architectures the driver chose.
__global__ void probe() {}

// Green contexts confine a stream to some of the device's multiprocessors. Only the driver API can
// ask about them, and the runtime hands out its functions, so libcuda is not linked. Null if the
// driver is older than CUDA 12.4, and so has no green contexts.
template <typename Function>
Function* driver_function(const char* name) {
  int driver = 0;
  check_cuda(cudaDriverGetVersion(&driver));
  if (driver < 12040) return nullptr;
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  check_cuda(cudaGetDriverEntryPointByVersion(name, &function, 12040, cudaEnableDefault, &found));
#else
  check_cuda(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, &found));
#endif
  return found == cudaDriverEntryPointSuccess ? reinterpret_cast<Function*>(function) : nullptr;
}

int multiprocessors_of(cudaStream_t stream) {
  static const auto get_context =
      driver_function<decltype(cuStreamGetGreenCtx)>("cuStreamGetGreenCtx");
  static const auto get_resource =
      driver_function<decltype(cuGreenCtxGetDevResource)>("cuGreenCtxGetDevResource");
  CUgreenCtx context = nullptr;
  CUdevResource resource{};
  if (get_context != nullptr && get_context(stream, &context) == CUDA_SUCCESS &&
      context != nullptr &&
      get_resource(context, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS) {
    return static_cast<int>(resource.sm.smCount);
  }
  return device_attribute(cudaDevAttrMultiProcessorCount);
}

}  // namespace

int multiprocessor_count(const Cuda& cuda) {
  return smaller(multiprocessors_of(cuda.stream), device_caps.multiprocessors);
}

int running_architecture() {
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

bool runs_sm90a_code() {
  return runs_hopper_code() && device_attribute(cudaDevAttrComputeCapabilityMajor) == 9 &&
         device_caps.shared_bytes >= device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
}

int max_cluster_size(const Cuda& cuda) {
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
