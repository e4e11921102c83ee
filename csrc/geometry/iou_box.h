// A rotated box, prepared for box_overlap_simd.h.
#pragma once

#include "geometry/rotated_box.h"

namespace pointops {

template <typename V>
struct IouBox {
  V x, y, z;
  V half_x, half_y, half_z;
  V cos, sin;

  // Powers of two that bring the larger of half_x and half_y, and half_z, to about 1. With them no
  // area overflows or underflows, and multiplying by them rounds nothing.
  V scale, z_scale;
};

// The AABB of a box seen from above. Its extents are -infinity for a box without area or height,
// and NaN for one that is not finite, so neither touches any other.
template <typename V>
struct alignas(sizeof(V) > 16 ? sizeof(V) : 16) Footprint {
  V x, y;
  V extent_x, extent_y;
};

template <typename T>
struct PreparedBox {
  IouBox<T> box;
  Footprint<T> footprint;

  // From [x, y, z, dx, dy, dz, heading]. In the bird's-eye view (BEV) all boxes have one height.
  POINTOPS_INLINE static PreparedBox from_values(const T* given, bool is_bev) {
    const T values[kBoxValues] = {given[0], given[1], is_bev ? 0 : given[2],
                                  given[3], given[4], is_bev ? 2 : given[5],
                                  given[6]};
    const auto [centre, half, cos, sin] = RotatedBox<T>::from_values(values, 0);
    const IouBox<T> box{centre[0],
                        centre[1],
                        centre[2],
                        half[0],
                        half[1],
                        half[2],
                        cos,
                        sin,
                        scale_for(larger(half[0], half[1])),
                        scale_for(half[2])};

    bool is_finite = true;
    for (const T value : values) is_finite &= std::isfinite(value);
    if (!is_finite || smaller(smaller(half[0], half[1]), half[2]) <= 0) {
      const T extent = is_finite ? -kInfinity<T> : kNaN<T>;
      return {box, {0, 0, extent, extent}};
    }
    return {box,
            {box.x, box.y, std::fma(std::abs(cos), half[0], std::abs(sin) * half[1]),
             std::fma(std::abs(sin), half[0], std::abs(cos) * half[1])}};
  }

 private:
  POINTOPS_INLINE static T scale_for(T size) {
    int exponent = 0;
    std::frexp(larger(std::numeric_limits<T>::min(), size), &exponent);
    return std::ldexp(T{1}, 1 - exponent);
  }
};

}  // namespace pointops
