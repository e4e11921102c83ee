// A 3D box rotated about the z axis, as lidar detectors use it.
#pragma once

#include "core/portable.h"

namespace pointops {

// Tensors store a box as [x, y, z, dx, dy, dz, heading]: its centre, its full size, and an
// anticlockwise rotation about z in radians.
constexpr int kBoxValues = 7;

template <typename T>
struct alignas(16) RotatedBox {
  T centre[3];
  T half[3];   // Half extents along the box's own axes, with the margin.
  T cos, sin;  // Of the heading.

  // `margin` widens each side in x and y. The sine and cosine are computed in float64, so that they
  // round alike on every device.
  POINTOPS_INLINE static RotatedBox from_values(const T* box, T margin) {
    // The test in z includes the boundary, so an infinite height would admit infinite points.
    const T half_height = box[5] / 2 > kLargest ? kLargest : box[5] / 2;
    return {{box[0], box[1], box[2]},
            {box[3] / 2 + margin, box[4] / 2 + margin, half_height},
            static_cast<T>(std::cos(static_cast<double>(box[6]))),
            static_cast<T>(std::sin(static_cast<double>(box[6])))};
  }

  struct Local {
    T at[3];
  };

  // A point in this box's frame.
  POINTOPS_INLINE Local to_local(T x, T y, T z) const {
    const T dx = x - centre[0];
    const T dy = y - centre[1];
    return {{std::fma(dx, cos, dy * sin), std::fma(dy, cos, -dx * sin), z - centre[2]}};
  }

  // The top and bottom faces count as inside, and the four sides do not. False for NaN.
  POINTOPS_INLINE bool contains(T x, T y, T z) const {
    const Local local = to_local(x, y, z);
    const bool in_x = std::abs(local.at[0]) < half[0];
    const bool in_y = std::abs(local.at[1]) < half[1];
    const bool in_z = std::abs(local.at[2]) <= half[2];
    return in_x & in_y & in_z;
  }

  // A conservative test for culling: false only if `contains` is false throughout the AABB from
  // `low` to `high`. It compares this box's own AABB, padded to cover the rounding in `contains`.
  POINTOPS_INLINE bool may_overlap(const T (&low)[3], const T (&high)[3]) const {
    const T padding = (half[0] + half[1]) * T(1e-5);
    const T extent[3] = {std::abs(cos) * half[0] + std::abs(sin) * half[1] + padding,
                         std::abs(sin) * half[0] + std::abs(cos) * half[1] + padding, half[2]};
    bool disjoint = false;
    for (int axis = 0; axis < 3; ++axis) {
      disjoint |=
          (low[axis] - centre[axis] > extent[axis]) | (centre[axis] - high[axis] > extent[axis]);
    }
    return !disjoint;
  }

 private:
  static constexpr T kLargest = std::numeric_limits<T>::max();
};

}  // namespace pointops
