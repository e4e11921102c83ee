// Adapts the matching to the size of a pair of clouds.
//
// The ten Gaussian kernels have fixed widths, which suit clouds about 1 across. Their sharpness is
// therefore multiplied by a factor for each pair. That is the same as matching scaled clouds, but
// it rounds no coordinate, and costs and gradients stay in the caller's units.
//
// A pair's size is the longest side of the bounding box of either cloud, without the outermost
// points at both ends of each axis. It is continuous in the points, ignores their order, and is not
// stretched by outliers. Zero padding, which would collapse a median distance, does not shrink it.
#pragma once

#include "core/backend.h"
#include "spatial/clouds.h"

namespace pointops::emd {

// How many points the box leaves out at each end of an axis.
POINTOPS_INLINE int trimmed_count(int points) { return points < 16 ? 0 : ceil_div(points, 128); }

// Sizes from 1/8 to 8 get exactly 1, so that published numbers are reproduced. Sizes below 1/16 or
// above 16 are matched as size 1. In between, the scale moves continuously from one to the other.
template <typename T>
POINTOPS_INLINE T sharpness_for(double size) {
  constexpr double kRange = 8;
  if (!(size > 0)) return 1;
  const double ratio = larger(size, 1 / size);
  if (ratio <= kRange) return 1;
  const double beyond = (ratio / kRange) * (ratio / kRange);
  const double scale = smaller(beyond * beyond, ratio);
  // The limit keeps every round's exponent within float32's range.
  const double factor = smaller(scale * scale, 0x1p112);
  return static_cast<T>(size < 1 ? factor : 1 / factor);
}

// The factor of each pair, (B,), in scratch memory.
template <typename T>
const T* find_sharpness(Cpu cpu, const Clouds<T>& x, const Clouds<T>& y);
template <typename T>
const T* find_sharpness(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y);

// A null array stands for the fixed widths of the original kernel.
template <typename T>
POINTOPS_INLINE T sharpness_of(const T* sharpness, int pair) {
  return sharpness == nullptr ? 1 : sharpness[pair];
}

}  // namespace pointops::emd
