// The voxel query of J. Deng et al., "Voxel R-CNN" (2021): a radius search that tests only the
// points in a window of cells around the query's own. It visits them in scan order, with z slowest
// and x fastest. A cell holds at most one point. The grid is a dense array, or a sparse index.
//
// The sparse index is that of runs.h, in a hash table, with its runs along x.
#pragma once

#include "core/backend.h"
#include "core/features.h"
#include "ops/voxel/runs.h"
#include "spatial/clouds.h"

namespace pointops::voxel {

struct GridShape {
  int64_t batch, z, y, x;
};

constexpr int kRunCells = Run::kCells;

// A range of cells in a run, as bitmasks of the cells before it and within it.
struct CellMask {
  uint32_t before;
  uint32_t within;

  // Both ends are included, and may lie beyond the run.
  POINTOPS_INLINE static CellMask between(int from, int to) {
    const uint32_t before = (1U << larger(from, 0)) - 1;
    return {before, ~before & ~0U >> larger(kRunCells - 1 - to, 0)};
  }
};

// A contiguous part of `SparseGrid::points`.
struct Segment {
  int first;
  int count;

  POINTOPS_INLINE static Segment of(const Run& run, CellMask cells) {
    return {run.first_position + count_bits(run.occupancy & cells.before),
            count_bits(run.occupancy & cells.within)};
  }
};

struct SparseGrid {
  // A query reads runs that are consecutive in y together, so eight of them share a group.
  using Table = HashTable<KeyedRun, 8>;

  GridShape shape;
  Table runs;
  int* points;  // (N,)

  // `run` is x / kRunCells. Keys are consecutive in y, and start at 1.
  POINTOPS_INLINE uint64_t key_of(int64_t batch, int64_t z, int64_t y, int64_t run) const {
    return ((batch * shape.z + z) * runs_along_x() + run) * shape.y + y + 1;
  }

  POINTOPS_INLINE int64_t runs_along_x() const { return (shape.x - 1) / kRunCells + 1; }

  // The points in a range of cells of the run with this key. An absent run has none.
  POINTOPS_INLINE Segment segment(uint64_t key, CellMask cells) const {
    return Segment::of(runs.find(key).run, cells);
  }
};

struct DenseGrid {
  GridShape shape;
  Indices cells;  // (B, Z, Y, X): a point's index, or negative.

  POINTOPS_INLINE int64_t offset_of(int64_t batch, int64_t z, int64_t y, int64_t x) const {
    return ((batch * shape.z + z) * shape.y + y) * shape.x + x;
  }
};

struct BuildArgs {
  SparseGrid grid;
  Indices coords;  // (N, 4): batch, z, y, x.
  int count;

  // Adds the run of a point's cell.
  POINTOPS_INLINE CellOfRun insert(int64_t point) const {
    const int64_t batch = coords[point * 4];
    const int64_t z = coords[point * 4 + 1];
    const int64_t y = coords[point * 4 + 2];
    const int64_t x = coords[point * 4 + 3];
    POINTOPS_DEVICE_ASSERT((batch | z | y | x) >= 0 && batch < grid.shape.batch &&
                               z < grid.shape.z && y < grid.shape.y && x < grid.shape.x,
                           "pointops: coords must lie within grid_shape");
    return {&grid.runs.insert(grid.key_of(batch, z, y, x / kRunCells)).run,
            static_cast<int>(x % kRunCells)};
  }
};

void build(Cpu cpu, const BuildArgs& args);
void build(const Cuda& cuda, const BuildArgs& args);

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

// The box of cells that a query visits, clipped to the grid.
struct Window {
  int64_t batch;
  Interval z, y, x;

  // That of a query in the middle of the grid.
  static Window largest(const GridShape& shape, const int64_t* range) {
    return {0, Interval::around(shape.z / 2, range[0], shape.z),
            Interval::around(shape.y / 2, range[1], shape.y),
            Interval::around(shape.x / 2, range[2], shape.x)};
  }

  POINTOPS_INLINE int64_t rows() const { return int64_t{z.count} * y.count; }
  POINTOPS_INLINE bool empty() const { return z.count == 0 || y.count == 0 || x.count == 0; }

  // The cell of its first run at which a row of the window begins, and how many runs it overlaps.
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

// `Grid` is `SparseGrid`, `SortedGrid` or `DenseGrid`. A visited cell whose index is beyond `xyz`
// raises std::out_of_range on the CPU.
template <typename Grid, typename T>
void query(Cpu cpu, const Grid& grid, const Query<T>& query);
template <typename Grid, typename T>
void query(const Cuda& cuda, const Grid& grid, const Query<T>& query);

}  // namespace pointops::voxel
