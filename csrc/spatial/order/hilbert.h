// Sorting clouds along a Hilbert curve, so that points close in memory are close in space. Each
// point is quantised to a cell of a grid, and its key is that cell's index along the curve, by the
// method of J. Skilling, "Programming the Hilbert curve" (2004). A radix sort orders the keys.
//
// The result is a permutation for any input, NaN included; a poor one only lets kernels skip less
// work. The sort is stable, so a cloud always sorts the same way, and padding stays at the end.
#pragma once

#include "core/backend.h"
#include "spatial/clouds.h"

namespace pointops {

// The grid is fitted to a few evenly spaced samples rather than to the cloud's AABB, so that
// outliers do not stretch it. Its centre is their median, and its radius the distance, in the
// maximum norm, that holds seven in eight of them.
constexpr int kCurveSamples = 32;

POINTOPS_INLINE int sample_index(int sample, int length) {
  return static_cast<int>((2 * sample + 1) * int64_t{length} / (int64_t{2} * kCurveSamples));
}

// The rank of the radius among `count` sorted distances. The `zeros` among them are left out, so
// that duplicates of the centre do not make it zero.
POINTOPS_INLINE int radius_rank(int count, int zeros) { return zeros + (count - zeros) * 7 / 8; }

constexpr int kCurveBits = 30;

// How many leading bits of a key to sort on. A surface of N points needs about N^1.5 cells in 3D to
// tell them apart, and two more bits allow for uneven density.
POINTOPS_INLINE int curve_bits_for(int points) {
  const int bits = bits_for(points) * 3 / 2 + 2;
  return bits < kCurveBits ? bits : kCurveBits;
}

// The index of a cell along the curve. From the top bit down, it takes one bit of each axis and
// reflects or swaps the lower bits into the frame of that sub-cube. The bits taken are the index's
// Gray code, which the last loop decodes.
template <int kDims, int kBits>
POINTOPS_INLINE uint32_t hilbert_index(uint32_t (&cell)[kDims]) {
  uint32_t gray = 0;
  POINTOPS_UNROLL
  for (int bit = kBits - 1; bit >= 0; --bit) {
    const uint32_t lower_bits = (1U << bit) - 1;
    POINTOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis) {
      const uint32_t upper = (cell[axis] >> bit) & 1;
      gray = gray * 2 + upper;
      // The upper half of an axis mirrors the first axis; the lower half swaps with it.
      const uint32_t swapped = (cell[0] ^ cell[axis]) & lower_bits & (upper - 1);
      cell[0] ^= swapped | (lower_bits & -upper);
      cell[axis] ^= swapped;
    }
  }
  POINTOPS_UNROLL
  for (int step = 0; step < 5; ++step) gray ^= gray >> (1 << step);
  return gray;
}

// The grid of one cloud.
template <typename T, int kDims>
struct Curve {
  T centre[kDims];
  T inverse_radius;

  // A key of kCurveBits bits. Any input gives some key.
  POINTOPS_INLINE uint32_t key(const T* point) const {
    constexpr int kBits = kCurveBits / kDims;
    // The centre lies at 3/7 of the grid, which is on no cell boundary at any level. Flat surfaces
    // often pass through the median, and on a boundary their noise would scatter them.
    constexpr float kMiddle = (1 << kBits) * 3.0F / 7;

    float offset[kDims];
    float max_norm = 1;
    POINTOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis) {
      offset[axis] = static_cast<float>((point[axis] - centre[axis]) * inverse_radius);
      max_norm = std::abs(offset[axis]) > max_norm ? std::abs(offset[axis]) : max_norm;
    }
    // Contracts space so that every point is on the grid: a norm r above 1 becomes 2 - 1 / r.
    const float inverse = 1 / max_norm;
    const float scale = (2 - inverse) * inverse * (kMiddle / 2);
    uint32_t cell[kDims];
    POINTOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis) {
      const float position = kMiddle + offset[axis] * scale;
      cell[axis] = static_cast<int>(position > 0 ? position : 0);
    }
    return hilbert_index<kDims, kBits>(cell) << (kCurveBits - kBits * kDims);
  }
};

// A batch read through its order. A position is a rank in that order, and an index an input row.
template <typename T>
struct SortedClouds {
  Clouds<T> clouds;
  const int* order;  // (stored clouds, N): indices in Hilbert order. Null for the input order.

  POINTOPS_INLINE int index(int cloud, int position) const {
    return order == nullptr ? position
                            : order[clouds.padded_slot(clouds.stored_index(cloud), position)];
  }

  POINTOPS_INLINE const T* point(int cloud, int position) const {
    return clouds.point(cloud, index(cloud, position));
  }
};

// Writes the indices of one cloud's points, without padding, in Hilbert order. Clouds that do not
// have 2 to 4 dimensions keep their order.
template <typename T>
void hilbert_order(const Clouds<T>& clouds, int cloud, int* order);

// The same for every cloud of two padded batches, as (B, N) and (B, M) in scratch memory. Both are
// null unless the clouds have 2 to 4 dimensions.
template <typename T>
Both<const int*> hilbert_order(Cpu cpu, const Clouds<T>& x, const Clouds<T>& y);
template <typename T>
Both<const int*> hilbert_order(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y);

}  // namespace pointops
