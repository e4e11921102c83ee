// Tensors that kernels read in whatever type they come: features, and indices.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "core/portable.h"

// For explicit instantiations.
#define POINTOPS_FOR_EACH_FEATURE_TYPE(macro) \
  macro(c10::Half) macro(c10::BFloat16) macro(float) macro(double)

namespace pointops {

// The type in which features of type F are summed.
template <typename F>
using Accumulator = std::conditional_t<std::is_same_v<F, double>, double, float>;

// Contiguous int32 or int64 values.
struct Indices {
  const void* values;
  bool is_int64;

  POINTOPS_INLINE int64_t operator[](int64_t i) const {
    return is_int64 ? static_cast<const int64_t*>(values)[i]
                    : static_cast<const int32_t*>(values)[i];
  }
};

}  // namespace pointops
