// The CUDA runtime is linked into the kernels' library, which therefore loads with no driver and
// beside any PyTorch. It shares the driver's contexts and streams with PyTorch's runtime.

#include "core/device.cuh"
#include "core/host.h"

namespace pointops {

void use_cuda_device(int index) {
  int current = 0;
  const cudaError_t status = cudaGetDevice(&current);
  if (status == cudaErrorInsufficientDriver) {
    throw std::runtime_error(
        "pointops was built with CUDA " + std::to_string(CUDART_VERSION / 1000) +
        ", for which this NVIDIA driver is too old. Update the driver, or build pointops with a"
        " toolkit no newer than nvidia-smi shows: in a clone, run CUDA_HOME=/path/to/toolkit pip"
        " install --force-reinstall --no-deps .");
  }
  check_cuda(status);
  // Setting it in every case would replace a green context with the device's primary one.
  if (current != index) check_cuda(cudaSetDevice(index));
}

}  // namespace pointops
