// The backward pass of the EMD losses. They hold the matching fixed, so the forward pass already
// computes the gradient of each pair's loss. What is left is to multiply it by the incoming
// gradient.
#pragma once

#include "core/backend.h"
#include "core/portable.h"
#include "spatial/clouds.h"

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

// Huge coordinates can overflow a loss and leave its gradients finite, and `GradScaler` would then
// take the step. So such a pair's gradients become NaN, except for padding.
template <typename T>
struct MarkOverflow {
  const T* losses;  // (B,)
  Both<Clouds<T>> clouds;
  Both<T*> grads;

  // Handles every `step`-th value of a pair, from `first` on.
  POINTOPS_INLINE void apply(int pair, int first, int step) const {
    if (std::isfinite(losses[pair])) return;
    for (int side = 0; side < 2; ++side) {
      T* values = grads[side] + clouds[side].padded_slot(pair, 0) * clouds[side].dims;
      const int64_t count = int64_t{clouds[side].length(pair)} * clouds[side].dims;
      for (int64_t i = first; i < count; i += step) values[i] = kNaN<T>;
    }
  }
};

template <typename T>
void mark_overflow(Cpu /*cpu*/, const MarkOverflow<T>& args) {
  for (int pair = 0; pair < args.clouds[0].count; ++pair) args.apply(pair, 0, 1);
}
template <typename T>
void mark_overflow(const Cuda& cuda, const MarkOverflow<T>& args);

}  // namespace pointops
