// Sorting clouds along a Hilbert curve, so that points close in memory are close in space.
//
// The order decides how much work a kernel can skip, never what it finds. It is stable, so the same
// cloud always sorts the same way, and padding stays at the end.
#pragma once

#include "core/backend.h"
#include "spatial/clouds.h"

namespace pointops {

// The curve is laid over a cloud by a few evenly spaced samples. Their median is its centre, and
// the distance that holds seven in eight of them its radius, so that outliers move neither.
constexpr int kCurveSamples = 32;

POINTOPS_INLINE int curve_sample(int sample, int length) {
  return static_cast<int>((2 * sample + 1) * int64_t{length} / (int64_t{2} * kCurveSamples));
}

// Which of `count` sorted distances is the radius. `zeros` of them are zero and do not count.
POINTOPS_INLINE int radius_rank(int count, int zeros) { return zeros + (count - zeros) * 7 / 8; }

constexpr int kCurveBits = 30;

// The leading bits of a key that are worth sorting on: enough for a surface of uneven density.
POINTOPS_INLINE int curve_bits_for(int points) {
  const int bits = bits_for(points) * 3 / 2 + 2;
  return bits < kCurveBits ? bits : kCurveBits;
}

// The position of a cell along the curve, by the transform of Skilling (2004).
template <int kDims, int kBits>
POINTOPS_INLINE uint32_t hilbert_position(uint32_t (&cell)[kDims]) {
  uint32_t gray = 0;
  POINTOPS_UNROLL
  for (int bit = kBits - 1; bit >= 0; --bit) {
    const uint32_t finer = (1U << bit) - 1;
    POINTOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis) {
      const uint32_t upper = (cell[axis] >> bit) & 1;
      gray = gray * 2 + upper;
      // The upper half of an axis mirrors the first axis; the lower half swaps with it.
      const uint32_t swapped = (cell[0] ^ cell[axis]) & finer & (upper - 1);
      cell[0] ^= swapped | (finer & -upper);
      cell[axis] ^= swapped;
    }
  }
  POINTOPS_UNROLL
  for (int step = 0; step < 5; ++step) gray ^= gray >> (1 << step);
  return gray;
}

template <typename T, int kDims>
struct Curve {
  T centre[kDims];
  T inverse_radius;

  // A key of kCurveBits bits. Any input gives some key.
  POINTOPS_INLINE uint32_t key(const T* point) const {
    constexpr int kBits = kCurveBits / kDims;
    // Flat surfaces often pass through the median. Three sevenths is on no cell wall of any size.
    constexpr float kMiddle = (1 << kBits) * 3.0F / 7;

    float offset[kDims];
    float reach = 1;
    POINTOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis) {
      offset[axis] = static_cast<float>((point[axis] - centre[axis]) * inverse_radius);
      reach = std::abs(offset[axis]) > reach ? std::abs(offset[axis]) : reach;
    }
    // Everything beyond one radius is squeezed into the second.
    const float inverse = 1 / reach;
    const float scale = (2 - inverse) * inverse * (kMiddle / 2);
    uint32_t cell[kDims];
    POINTOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis) {
      const float position = kMiddle + offset[axis] * scale;
      cell[axis] = static_cast<int>(position > 0 ? position : 0);
    }
    return hilbert_position<kDims, kBits>(cell) << (kCurveBits - kBits * kDims);
  }
};

template <typename T>
struct SortedClouds {
  Clouds<T> clouds;
  const int* order;  // For each of the clouds' sources, its indices in curve order. May be null.

  POINTOPS_INLINE int index(int cloud, int position) const {
    return order == nullptr ? position : order[clouds.slot(clouds.stored_index(cloud), position)];
  }

  POINTOPS_INLINE const T* point(int cloud, int position) const {
    return clouds.point(cloud, index(cloud, position));
  }
};

// Writes the indices of one cloud's points, padding aside, in curve order. Dimensions that are not
// tuned keep their order.
template <typename T>
void hilbert_order(const Clouds<T>& clouds, int cloud, int* order);

// Such indices for every slot of two batches. Both are null where the dimensions are not tuned.
template <typename T>
Both<const int*> hilbert_order(Cpu cpu, const Clouds<T>& x, const Clouds<T>& y);
template <typename T>
Both<const int*> hilbert_order(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y);

}  // namespace pointops
