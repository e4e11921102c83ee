// A packet is a vector of queries, one in each lane, that are searched for together.

#include "geometry/metric_simd.h"

template <typename T>
using Distances = Vec<T>[kLeafSize];

// Consecutive points of a leaf. `kDims` may be kDynamicDims.
template <typename T, int kDims, Norm kNorm>
struct Packet {
  Leaf<T> leaf;
  int first;

  POINTOPS_INLINE int dims() const { return kDims == kDynamicDims ? leaf.dims : kDims; }
  POINTOPS_INLINE Vec<T> operator[](int axis) const { return load(leaf.coordinates(axis) + first); }
  POINTOPS_INLINE Ints<T> finite() const { return (*this)[0] < kInfinity<T>; }
  POINTOPS_INLINE Ints<T> indices() const { return (Ints<T>)load(leaf.index_bits() + first); }

  // The distances to sixteen targets. Eight sums at once hide the latency and fit the registers.
  POINTOPS_INLINE void measure(const T* targets, int64_t point_stride, int64_t axis_stride,
                               Distances<T>& distances) const {
    constexpr int kAtOnce = 8;
    POINTOPS_UNROLL
    for (int group = 0; group < kLeafSize; group += kAtOnce) {
      Vec<T> sums[kAtOnce] = {};
      for (int axis = 0; axis < dims(); ++axis) {
        const Vec<T> query = (*this)[axis];
        const T* values = targets + group * point_stride + axis * axis_stride;
        POINTOPS_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          sums[i] = add_axis<kNorm>(sums[i], query - values[i * point_stride]);
        }
      }
      POINTOPS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) distances[group + i] = sums[i];
    }
  }
};
