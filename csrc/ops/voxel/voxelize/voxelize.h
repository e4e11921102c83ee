// Voxelization: the occupied cells of a regular grid, in the order of their first points.
//
// Each point's cell becomes a key, and a hash table with linear probing finds the first point of
// each key. So memory follows the points, however large the grid. A slot holds only an index into
// an array of keys, which makes the table a quarter of the size of a `HashTable`.
#pragma once

#include <functional>

#include "core/backend.h"
#include "core/hash_table.h"
#include "ops/voxel/voxelize/lattice.h"
#include "spatial/clouds.h"

namespace pointops::voxelization {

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
  bool fits_lattice;  // Whether to fit it to the points. Only its voxel sizes are then given.
  int max_voxels;
  int max_points;    // 0 for no lists.
  int64_t* inverse;  // (total,)
};

// Called once, with V and the lattice that was used. It throws if that has too many cells.
template <typename T>
using Allocate = std::function<Voxels(int, const Lattice<T>&)>;

template <typename T>
void find_voxels(Cpu cpu, const Voxelization<T>& job, const Allocate<T>& allocate);
template <typename T>
void find_voxels(const Cuda& cuda, const Voxelization<T>& job, const Allocate<T>& allocate);

}  // namespace pointops::voxelization
