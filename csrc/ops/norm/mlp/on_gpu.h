// For the kernels that only CUDA has.
#pragma once

#include "torch/dispatch.h"

namespace pointops::norm {

// Calls `body(cuda)` if `like` is on a GPU. It must take `const auto&`, so that a build for the CPU
// alone never asks for its kernels.
template <typename Body>
void on_gpu(const at::Tensor& like, Body body) {
  on_device(like.device(), [&](const auto& backend) {
    if constexpr (std::is_same_v<decltype(backend), const Cuda&>) body(backend);
  });
}

}  // namespace pointops::norm
