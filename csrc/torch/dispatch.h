// From tensors to a kernel's device and type.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <optional>

#include "core/backend.h"
#include "core/features.h"
#include "torch/host.h"

namespace pointops {

#ifndef POINTOPS_WITH_CUDA
inline void refuse_cuda(at::Device device) {
  TORCH_CHECK(false, "got a tensor on ", device,
              ", but this build of pointops has no CUDA kernels.",
              " With nvcc on the PATH, reinstall it from its source folder: POINTOPS_CUDA=1 pip",
              " install --force-reinstall --no-deps .");
}
#endif

// Calls `body` with `Cpu`, or with `Cuda` on the device's current stream.
template <typename Body>
void on_device(at::Device device, Body&& body) {
  if (device.is_cpu()) {
    Scratch scratch;
    return body(Cpu{scratch});
  }
#ifdef POINTOPS_WITH_CUDA
  const c10::DeviceGuard guard(device);
  Scratch scratch(cuda_allocator());
  body(Cuda{enter_cuda_stream(device), scratch});
#else
  refuse_cuda(device);
#endif
}

// Calls `body(T{})` for the type of `like`, float32 or float64.
template <typename Body>
void with_coordinate_type(const at::Tensor& like, Body&& body) {
  if (like.scalar_type() == at::kDouble) return body(double{});
  body(float{});
}

// The same, for float16 and bfloat16 too.
template <typename Body>
void with_feature_type(const at::Tensor& like, Body&& body) {
  if (like.scalar_type() == at::kHalf) return body(c10::Half{});
  if (like.scalar_type() == at::kBFloat16) return body(c10::BFloat16{});
  with_coordinate_type(like, body);
}

// Calls `body(backend, T{})` for the device and type of some coordinates.
template <typename Body>
void dispatch(const at::Tensor& like, Body&& body) {
  on_device(like.device(), [&](const auto& backend) {
    with_coordinate_type(like, [&](auto zero) { body(backend, zero); });
  });
}

// The same, for features.
template <typename Body>
void dispatch_features(const at::Tensor& like, Body&& body) {
  on_device(like.device(), [&](const auto& backend) {
    with_feature_type(like, [&](auto zero) { body(backend, zero); });
  });
}

inline Indices indices_of(const at::Tensor& contiguous) {
  return {contiguous.const_data_ptr(), contiguous.scalar_type() == at::kLong};
}

// The data of a result that may not have been asked for.
template <typename T>
T* data_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.mutable_data_ptr<T>() : nullptr;
}

}  // namespace pointops
