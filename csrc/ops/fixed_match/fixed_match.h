// The backward pass of the EMD losses. They hold the matching fixed, so the forward pass already
// computes the gradient of each pair's loss. What is left is to multiply it by the incoming
// gradient.
#pragma once

#include "core/backend.h"
#include "core/portable.h"

namespace pointops {

template <typename T>
struct ScaleGrads {
  const T* grad_losses;  // (B,), with a stride: the incoming gradient.
  int64_t grad_loss_stride;
  T reduction_factor;  // 1 / B for a mean, and otherwise 1.
  int pairs;
  int64_t per_pair;
  const T* unscaled;  // (B, per_pair)
  T* scaled;

  // Padding keeps a zero gradient even if the incoming one is NaN or infinite.
  POINTOPS_INLINE void apply(int64_t pair, int64_t element) const {
    const T value = unscaled[element];
    scaled[element] =
        value == 0 ? 0 : value * (grad_losses[pair * grad_loss_stride] * reduction_factor);
  }
};

template <typename T>
void scale_grads(const Cuda& cuda, const ScaleGrads<T>& x, const ScaleGrads<T>& y);

}  // namespace pointops
