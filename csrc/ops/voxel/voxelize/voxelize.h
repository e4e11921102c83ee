// Voxelization: the occupied cells of a regular grid, in the order of their first points.
//
// Each point's cell becomes a key, and a hash table with linear probing finds the first point of
// each key. So memory follows the points, however large the grid. A slot holds only an index into
// an array of keys, which makes the table a quarter of the size of a `HashTable`.
#pragma once

#include <functional>

#include "core/backend.h"
#include "core/hash_table.h"
#include "spatial/clouds.h"

namespace pointops::voxelization {

constexpr int kMaxCellsPerAxis = 1 << 30;
constexpr int64_t kOutside = -1;

// Axes are x, y, z.
template <typename T>
struct Lattice {
  T origin[3];
  T voxel_size[3];
  int cells[3];

  // Or -1 outside. It divides, as spconv and mmcv do: a reciprocal would move points that lie on a
  // boundary.
  POINTOPS_INLINE int cell_along(int axis, const T* point) const {
    const T place = (point[axis] - origin[axis]) / voxel_size[axis];
    const int cell = static_cast<int>(place >= 0 ? smaller(place, T{kMaxCellsPerAxis}) : -1);
    return cell < cells[axis] ? cell : -1;
  }

  POINTOPS_INLINE int64_t key_of(int cloud, const T* point) const {
    const int x = cell_along(0, point);
    const int y = cell_along(1, point);
    const int z = cell_along(2, point);
    const int64_t key = ((int64_t{cloud} * cells[2] + z) * cells[1] + y) * cells[0] + x;
    return (x | y | z) < 0 ? kOutside : key;
  }

  POINTOPS_INLINE void store_coords(int cloud, const T* point, int64_t* coords) const {
    coords[0] = cloud;
    for (int axis = 0; axis < 3; ++axis) coords[3 - axis] = cell_along(axis, point);
  }
};

// The results whose size depends on the points.
struct Voxels {
  int64_t* coords;   // (V, 4)
  int64_t* counts;   // (V,), already zero.
  int64_t* indices;  // (V, max_points)
};

template <typename T>
struct Voxelization {
  Clouds<T> clouds;  // Packed, or one cloud.
  Lattice<T> lattice;
  int max_voxels;
  int max_points;    // 0 for no lists.
  int64_t* inverse;  // (total,)
};

// Calls `allocate(V)` once.
using Allocate = std::function<Voxels(int)>;

template <typename T>
void find_voxels(Cpu cpu, const Voxelization<T>& job, const Allocate& allocate);
template <typename T>
void find_voxels(const Cuda& cuda, const Voxelization<T>& job, const Allocate& allocate);

}  // namespace pointops::voxelization
