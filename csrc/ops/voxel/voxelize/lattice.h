// The regular grid of a voxelization: which points are inside it, and in which cells.
#pragma once

#include "core/portable.h"

namespace pointops::voxelization {

constexpr int kMaxCellsPerAxis = 1 << 30;
constexpr int64_t kOutside = -1;

template <typename T>
struct Axis {
  T low, high;  // A coordinate is inside if low <= coordinate < high.
  T origin;
  T voxel_size;
  double first_cell;  // Counted from the origin. A whole number.
  int cells;

  // A coordinate just below `high` can round up to the cell after the last. It is clamped to this
  // cell: the last, or `cells` to drop it as spconv and mmcv do.
  int clamp_to;

  // It divides, as spconv and mmcv do: a reciprocal would move points that lie on a boundary.
  POINTOPS_INLINE T cells_from_origin(T coordinate) const {
    return std::floor((coordinate - origin) / voxel_size);
  }

  // Or -1 outside.
  POINTOPS_INLINE int cell_of(T coordinate) const {
    const double place = cells_from_origin(coordinate) - first_cell;
    const bool is_inside = (low <= coordinate) & (coordinate < high) & (place >= 0);
    const int cell = static_cast<int>(is_inside ? smaller<double>(place, clamp_to) : -1);
    return cell < cells ? cell : -1;
  }

  // Makes the axis cover all finite coordinates from `least` to `most`, in cells whose boundaries
  // are multiples of the voxel size. So a point's voxel does not depend on the other points.
  // Without any point, `least` is above `most`. A count above kMaxCellsPerAxis means too many.
  POINTOPS_INLINE void fit(T least, T most) {
    const bool has_points = least <= most;
    low = -std::numeric_limits<T>::max();
    high = kInfinity<T>;
    origin = 0;
    first_cell = has_points ? cells_from_origin(least) : 0;
    const double span = has_points ? cells_from_origin(most) - first_cell : 0;
    clamp_to = span < kMaxCellsPerAxis ? static_cast<int>(span) : kMaxCellsPerAxis;
    cells = clamp_to + 1;
  }
};

template <typename T>
struct Lattice {
  Axis<T> axes[3];  // x, y, z.

  // Unsigned, since a fitted lattice is checked for too many cells only after it was used.
  POINTOPS_INLINE int64_t key_of(int cloud, const T* point) const {
    const int x = axes[0].cell_of(point[0]);
    const int y = axes[1].cell_of(point[1]);
    const int z = axes[2].cell_of(point[2]);
    const uint64_t key =
        ((static_cast<uint64_t>(cloud) * axes[2].cells + z) * axes[1].cells + y) * axes[0].cells +
        x;
    return (x | y | z) < 0 ? kOutside : static_cast<int64_t>(key);
  }

  POINTOPS_INLINE void store_coords(int cloud, const T* point, int64_t* coords) const {
    coords[0] = cloud;
    for (int axis = 0; axis < 3; ++axis) coords[3 - axis] = axes[axis].cell_of(point[axis]);
  }
};

// The AABB of some finite points, empty at first.
template <typename T>
struct Extremes {
  T least[3] = {kInfinity<T>, kInfinity<T>, kInfinity<T>};
  T most[3] = {-kInfinity<T>, -kInfinity<T>, -kInfinity<T>};

  POINTOPS_INLINE void add(const T* lows, const T* highs) {
    for (int axis = 0; axis < 3; ++axis) {
      least[axis] = smaller(least[axis], lows[axis]);
      most[axis] = larger(most[axis], highs[axis]);
    }
  }

  POINTOPS_INLINE Lattice<T> fit(Lattice<T> lattice) const {
    for (int axis = 0; axis < 3; ++axis) lattice.axes[axis].fit(least[axis], most[axis]);
    return lattice;
  }
};

}  // namespace pointops::voxelization
