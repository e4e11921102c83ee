// The backward pass of losses whose forward pass has already found each pair's gradients.
#pragma once

#include "core/backend.h"
#include "core/portable.h"

namespace pointops {

template <typename T>
struct ScaleGrads {
  const T* weights;  // (B,), with a stride.
  int64_t weight_stride;
  T factor;
  int pairs;
  int64_t per_pair;
  const T* unscaled;  // (B, per_pair)
  T* scaled;

  // Zeros stay zero under any weight, for padding's sake.
  POINTOPS_INLINE void apply(int64_t pair, int64_t element) const {
    const T value = unscaled[element];
    scaled[element] = value == 0 ? 0 : value * (weights[pair * weight_stride] * factor);
  }
};

template <typename T>
void scale_grads(const Cuda& cuda, const ScaleGrads<T>& x, const ScaleGrads<T>& y);

}  // namespace pointops
