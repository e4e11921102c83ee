// Green contexts, which confine a stream to some of the device's multiprocessors. Only the driver
// API can ask about them, and the runtime hands out its functions, so libcuda is not linked.

#include <cuda.h>

#include "core/device.cuh"

namespace pointops {
namespace {

// Null if the driver is older than CUDA 12.4, and so has no green contexts.
template <typename Function>
Function* driver_function(const char* name) {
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

}  // namespace pointops
