// A sparse index of voxels, and the query over it or over a dense grid.
#pragma once

#include "core/backend.h"
#include "core/features.h"
#include "spatial/clouds.h"

namespace pointops::voxel {

struct GridShape {
  int64_t batch, z, y, x;
};

// The sparse index is a hash table of runs: 32 cells along x, with a bit for each. The points of a
// run's occupied cells lie side by side in one list.
constexpr int kRunCells = 32;

struct alignas(16) Run {
  uint64_t key;   // 0 in a free slot.
  uint32_t bits;  // The occupied cells.
  int first;      // The place of the first in the list.

  POINTOPS_INLINE int place_of(int cell) const {
    return first + count_bits(bits & ((1U << cell) - 1));
  }
};

// Some neighbouring cells of a run, as bits.
struct Cells {
  uint32_t before;
  uint32_t within;

  // Both ends are included, and may lie beyond the run.
  POINTOPS_INLINE static Cells between(int from, int to) {
    const uint32_t before = (1U << larger(from, 0)) - 1;
    return {before, ~before & ~0U >> larger(kRunCells - 1 - to, 0)};
  }
};

// A stretch of the list.
struct Stretch {
  int first;
  int count;
};

struct SparseGrid {
  // Eight runs that follow each other in y take neighbouring slots, since queries read them
  // together. A collision steps over such a group.
  static constexpr int kGroup = 8;

  GridShape shape;
  Run* runs;       // Zeroed before the build.
  uint32_t slots;  // Odd, so that the steps reach every slot, and more than the runs can fill.
  int* points;     // (N,)

  static constexpr int64_t slots_for(int64_t points) {
    return 2 * points + 2 * int64_t{kGroup} + 1;
  }

  POINTOPS_INLINE uint64_t key_of(int64_t batch, int64_t z, int64_t y, int64_t run) const {
    return ((batch * shape.z + z) * runs_along_x() + run) * shape.y + y + 1;
  }

  POINTOPS_INLINE int64_t runs_along_x() const { return (shape.x - 1) / kRunCells + 1; }

  POINTOPS_INLINE uint32_t first_slot(uint64_t key) const {
    const uint64_t hash = key / kGroup * 0x9e3779b97f4a7c15 >> 32;
    return static_cast<uint32_t>((hash * (slots - kGroup) >> 32) + key % kGroup);
  }

  POINTOPS_INLINE uint32_t next_slot(uint32_t slot) const {
    return slot + kGroup - (slot + kGroup >= slots ? slots : 0);
  }

  // The run with this key, or a free slot, which has no bits.
  POINTOPS_INLINE Run find(uint64_t key) const {
    for (uint32_t slot = first_slot(key);; slot = next_slot(slot)) {
      const Run run = runs[slot];
      if (run.key == key || run.key == 0) return run;
    }
  }

  // The points in some cells of a run.
  POINTOPS_INLINE Stretch stretch(uint64_t key, Cells cells) const {
    const Run run = find(key);
    return {run.first + count_bits(run.bits & cells.before), count_bits(run.bits & cells.within)};
  }
};

struct DenseGrid {
  GridShape shape;
  Indices cells;  // (B, Z, Y, X): a point's index, or negative.

  POINTOPS_INLINE int64_t offset_of(int64_t batch, int64_t z, int64_t y, int64_t x) const {
    return ((batch * shape.z + z) * shape.y + y) * shape.x + x;
  }
};

struct Build {
  SparseGrid grid;
  Indices coords;  // (N, 4): batch, z, y, x.
  int count;

  struct Voxel {
    uint64_t key;
    int cell;
  };

  POINTOPS_INLINE Voxel voxel(int64_t point) const {
    const int64_t batch = coords[point * 4];
    const int64_t z = coords[point * 4 + 1];
    const int64_t y = coords[point * 4 + 2];
    const int64_t x = coords[point * 4 + 3];
    POINTOPS_DEVICE_ASSERT((batch | z | y | x) >= 0 && batch < grid.shape.batch &&
                               z < grid.shape.z && y < grid.shape.y && x < grid.shape.x,
                           "pointops: coords must lie within grid_shape");
    return {grid.key_of(batch, z, y, x / kRunCells), static_cast<int>(x % kRunCells)};
  }
};

void build(Cpu cpu, const Build& build);
void build(const Cuda& cuda, const Build& build);

// The cells of one axis that a query visits.
struct Interval {
  int64_t first;
  int count;

  POINTOPS_INLINE static Interval around(int64_t centre, int64_t range, int64_t size) {
    const int64_t first = centre > range ? centre - range : 0;
    const int64_t last = centre < size - 1 - range ? centre + range : size - 1;
    return {first, last < first ? 0 : static_cast<int>(last - first + 1)};
  }
};

struct Window {
  int64_t batch;
  Interval z, y, x;

  POINTOPS_INLINE bool empty() const { return z.count == 0 || y.count == 0 || x.count == 0; }

  // Where the window begins within its first run, and how many runs each row touches.
  POINTOPS_INLINE int first_cell() const { return static_cast<int>(x.first & (kRunCells - 1)); }
  POINTOPS_INLINE int runs() const { return ceil_div(first_cell() + x.count, kRunCells); }
};

template <typename T>
struct Query {
  const T* xyz;  // (N, 3)
  int points;
  const T* new_xyz;    // (M, 3)
  Indices new_coords;  // (M, 4)
  int queries;
  int64_t range[3];  // z, y, x
  T squared_radius;  // Finite.
  int nsample;
  bool nearest;
  int64_t* idx;    // (M, nsample)
  int64_t* count;  // (M,)

  POINTOPS_INLINE Window window(int64_t query, const GridShape& shape) const {
    const int64_t batch = new_coords[query * 4];
    POINTOPS_DEVICE_ASSERT(0 <= batch && batch < shape.batch,
                           "pointops: a batch index of new_coords is out of range");
    return {batch, Interval::around(new_coords[query * 4 + 1], range[0], shape.z),
            Interval::around(new_coords[query * 4 + 2], range[1], shape.y),
            Interval::around(new_coords[query * 4 + 3], range[2], shape.x)};
  }
};

// `Grid` is `SparseGrid` or `DenseGrid`. A visited cell that names no point of `xyz` raises
// std::out_of_range on the CPU.
template <typename Grid, typename T>
void query(Cpu cpu, const Grid& grid, const Query<T>& query);
template <typename Grid, typename T>
void query(const Cuda& cuda, const Grid& grid, const Query<T>& query);

}  // namespace pointops::voxel
