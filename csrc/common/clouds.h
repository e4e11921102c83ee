// A batch of point clouds as kernels see it, and the distance between points.
#pragma once

#include "common/portable.h"

namespace pointops {

template <typename T>
struct Clouds {
  const T* points;         // (count, capacity, dims), contiguous.
  const int64_t* lengths;  // (count,), or null when every cloud is full. The rest is padding.
  int count;
  int capacity;
  int dims;
  // With picks, the two arrays hold `sources` clouds, and cloud i is number picks[i] of those.
  const int* picks = nullptr;
  int sources = count;

  Clouds picked(const int* numbers, int how_many) const {
    return {points, lengths, how_many, capacity, dims, numbers, sources};
  }

  Clouds all_sources() const { return picked(nullptr, sources); }

  POINTOPS_INLINE int source(int cloud) const { return picks == nullptr ? cloud : picks[cloud]; }

  POINTOPS_INLINE int length(int cloud) const {
    if (lengths == nullptr) return capacity;
    const int64_t value = lengths[source(cloud)];
    POINTOPS_DEVICE_ASSERT(0 <= value && value <= capacity,
                           "pointops: a length must lie between 0 and its cloud's size");
    return static_cast<int>(value);
  }

  // The position of a point in any (count, capacity) array.
  POINTOPS_INLINE int64_t slot(int cloud, int index) const {
    return int64_t{cloud} * capacity + index;
  }

  POINTOPS_INLINE int64_t slots() const { return slot(count, 0); }

  POINTOPS_INLINE const T* point(int cloud, int index) const {
    return points + slot(source(cloud), index) * dims;
  }
};

// One value for x and one for y. A kernel picks between them by blockIdx.y.
template <typename T>
struct Both {
  T sides[2];

  POINTOPS_INLINE const T& operator[](int side) const { return sides[side]; }
};

// Kernels are compiled for 2, 3 and 4 dimensions, and once for any other number.
constexpr int kAnyDims = 0;

POINTOPS_INLINE constexpr bool is_tuned(int dims) { return 2 <= dims && dims <= 4; }

template <typename Body>
void with_tuned_dims(int dims, Body&& body) {
  with_constant<2, 3, 4>(dims, body);
}

template <typename Body>
void with_dims(int dims, Body&& body) {
  with_constant<2, 3, 4, kAnyDims>(dims, body);
}

enum class Norm : uint8_t { kManhattan, kSquared };

template <typename Body>
void with_norm(Norm norm, Body&& body) {
  with_constant<Norm::kManhattan, Norm::kSquared>(norm, body);
}

// Every distance starts at 0 and takes its axes in order through this step, so that all code paths
// round alike. The step is monotonic, which makes a box's distance an exact bound on its points'.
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
