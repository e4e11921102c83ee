// The distance between points. Every code path rounds alike, and so picks the same neighbour.
#pragma once

#include "core/portable.h"

namespace pointops {

enum class Norm : uint8_t { kManhattan, kSquared };

template <typename Body>
void with_norm(Norm norm, Body&& body) {
  with_constant<Norm::kManhattan, Norm::kSquared>(norm, body);
}

// Every distance starts at 0 and takes its axes in order through this step. The step is monotonic,
// so the distance to a box is an exact lower bound on the rounded distances to its points. An axis
// of zeros changes no bit.
template <Norm kNorm = Norm::kSquared, typename T>
POINTOPS_INLINE T add_axis(T sum, T difference) {
  if constexpr (kNorm == Norm::kManhattan) return sum + std::abs(difference);
  return std::fma(difference, difference, sum);
}

template <Norm kNorm = Norm::kSquared, typename T>
POINTOPS_INLINE T distance(const T* a, const T* b, int dims) {
  T sum = 0;
  for (int axis = 0; axis < dims; ++axis) sum = add_axis<kNorm>(sum, a[axis] - b[axis]);
  return sum;
}

template <typename T>
POINTOPS_INLINE bool is_finite(const T* point, int dims) {
  bool finite = true;
  for (int axis = 0; axis < dims; ++axis) finite &= std::isfinite(point[axis]);
  return finite;
}

}  // namespace pointops
