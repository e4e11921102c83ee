// What the kernels get from PyTorch: memory, threads and streams.
#pragma once

#include <c10/core/Device.h>

#include "core/backend.h"

namespace pointops {

void lend_pytorch_to_kernels();

c10::Allocator* cuda_allocator();

// Readies the kernels for PyTorch's current CUDA device, and returns its current stream.
CUstream_st* enter_cuda_stream(c10::Device device);

}  // namespace pointops
