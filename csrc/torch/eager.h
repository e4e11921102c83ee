// What the autograd nodes in C++ share.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>

namespace pointops {

// A registered op, whose C++ type is `Signature`. Looking it up is slow, so keep it in a static.
template <typename Signature>
auto find_op(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

// The kernels, and the registered ops too, would drop a tangent without a word.
inline void refuse_tangent(const at::Tensor& tensor) {
  TORCH_CHECK_NOT_IMPLEMENTED(!tensor._fw_grad(/*level=*/0).defined(),
                              "pointops has no forward-mode derivatives (jvp)");
}

// Whether a backward pass must go through ops that autograd and tensor subclasses can follow, as
// for a second derivative or a batch of gradients. It raises if `grad` has a tangent.
inline bool is_backward_watched(const at::Tensor& grad) {
  refuse_tangent(grad);
  return at::GradMode::is_enabled() || at::isTensorSubclassLike(grad);
}

}  // namespace pointops
