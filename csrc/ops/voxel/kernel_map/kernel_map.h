// Kernel maps: which voxels each offset of a sparse convolution's kernel connects.
//
// A map is a table with a row for each output and a column for each offset, which holds the input
// row there, or -1. A strided map has a second table, from each input to its outputs. A
// submanifold map needs none, since its table with the columns reversed is that table.
//
// Voxels are found through a hash table whose entries are runs of cells along the last axis, so one
// lookup usually serves a whole line of the kernel.
//
//   submanifold   insert the inputs, list their rows by position, and look up each one's window
//   strided       insert the cells that the inputs reach, sort the runs to number those cells, and
//                 look up each input's cells again to fill both tables
//
// Of the rows that share a cell, the first is the one that tables name. Only at the centre of a
// submanifold kernel does each row name itself.
#pragma once

#include "core/backend.h"
#include "core/divider.h"
#include "core/features.h"
#include "core/hash_table.h"

namespace pointops::sparse {

constexpr int kMaxAxes = 4;
constexpr int kMaxVolume = 1 << 15;  // Offsets in a kernel.

// An entry of the hash table: 32 consecutive cells. The occupied ones have consecutive positions.
struct alignas(16) Run {
  static constexpr int kCells = 32;

  uint64_t key;
  uint32_t occupancy;  // Bit i says that cell i is occupied.
  int first_position;

  // -1 for an empty cell.
  POINTOPS_INLINE int position_of(int cell) const {
    if ((occupancy >> cell & 1) == 0) return -1;
    return first_position + count_bits(occupancy & ((1U << cell) - 1));
  }
};

// Along an axis, an input at `at` meets the output cell (at * scale + tap * step + shift) / divisor
// under the kernel's offset `tap`, if that is whole and within the grid. One formula with no
// branches serves every mode.
struct Axis {
  int input_size = 1;
  int output_size = 1;
  int kernel = 1;
  int scale = 1, step = 1, shift = 0, divisor = 1;
  Divider by_kernel{1}, by_divisor{1};

  // -1 if it meets none.
  POINTOPS_INLINE int reach(int at, int tap) const {
    const int64_t sum = int64_t{at} * scale + int64_t{tap} * step + shift;
    const auto low_bits = static_cast<int>(sum & INT32_MAX);
    const int cell = by_divisor.quotient(low_bits);
    return sum == low_bits && cell * divisor == low_bits && cell < output_size ? cell : -1;
  }
};

struct Voxel {
  int64_t batch;
  int at[kMaxAxes];
};

// The inputs, and the kernel that slides over them. A line of the kernel is its offsets along the
// last axis, and a line of the grid likewise.
struct Geometry {
  Indices coords;  // (rows, 1 + dims)
  int rows;
  int dims;
  int64_t batch;
  Axis axes[kMaxAxes];  // The last `dims` are the grid's. Any before them have one cell.
  int volume;
  int lines;  // Of the kernel.
  Divider by_lines;

  POINTOPS_INLINE const Axis& last() const { return axes[kMaxAxes - 1]; }
  POINTOPS_INLINE int runs_in_a_line() const { return ceil_div(last().output_size, Run::kCells); }

  // With kChecks, it asserts that the row lies within the grid.
  template <bool kChecks = false>
  POINTOPS_INLINE Voxel voxel(int row) const {
    return coords.is_int64 ? read<kChecks, int64_t>(row) : read<kChecks, int32_t>(row);
  }

  // The line of the output grid that a voxel meets under a line of the kernel, or -1.
  POINTOPS_INLINE int64_t reach_line(const Voxel& voxel, int line) const {
    int cells[kMaxAxes - 1];
    POINTOPS_UNROLL
    for (int axis = kMaxAxes - 2; axis >= 0; --axis) {
      const int rest = axes[axis].by_kernel.quotient(line);
      cells[axis] = axes[axis].reach(voxel.at[axis], line - rest * axes[axis].kernel);
      line = rest;
    }
    if ((cells[0] | cells[1] | cells[2]) < 0) return -1;
    int64_t found = voxel.batch;
    POINTOPS_UNROLL
    for (int axis = 0; axis < kMaxAxes - 1; ++axis)
      found = found * axes[axis].output_size + cells[axis];
    return found;
  }

  // Keys start at 1, and rise as the coordinates do.
  POINTOPS_INLINE uint64_t key_of(int64_t line, unsigned cell) const {
    return line * runs_in_a_line() + cell / Run::kCells + 1;
  }

  // Calls `visit(offset, key, cell within the run)` for each offset of a line of the kernel. The
  // key is 0 where the offset reaches no cell.
  template <typename Visit>
  POINTOPS_INLINE void for_each_offset(const Voxel& voxel, int line, Visit visit) const {
    const int64_t grid_line = reach_line(voxel, line);
    POINTOPS_NO_UNROLL
    for (int tap = 0; tap < last().kernel; ++tap) {
      const int cell = last().reach(voxel.at[kMaxAxes - 1], tap);
      const uint64_t key = grid_line < 0 || cell < 0 ? 0 : key_of(grid_line, cell);
      visit(line * last().kernel + tap, key, cell & (Run::kCells - 1));
    }
  }

 private:
  // All the loads come before any use, so that they overlap.
  template <bool kChecks, typename Index>
  POINTOPS_INLINE Voxel read(int row) const {
    const Index* from = static_cast<const Index*>(coords.values) + int64_t{row} * (1 + dims);
    Index at[kMaxAxes];
    POINTOPS_UNROLL
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      at[axis] = axis < kMaxAxes - dims ? 0 : from[1 + dims - kMaxAxes + axis];
    }
    Voxel voxel{from[0], {}};
    [[maybe_unused]] bool is_inside = voxel.batch >= 0 && voxel.batch < batch;
    POINTOPS_UNROLL
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      is_inside &= at[axis] >= 0 && at[axis] < axes[axis].input_size;
      voxel.at[axis] = static_cast<int>(at[axis]);
    }
    POINTOPS_DEVICE_ASSERT(is_inside || !kChecks, "pointops: coords must lie within grid_shape");
    return voxel;
  }
};

// The rows that share a cell, as lists in rising order, in one array of `size_for(rows)`.
template <typename Int>
struct DuplicateLists {
  Int* first;  // (rows,): the first row of each row's cell.
  Int* next;   // (rows,): the next one, or -1.
  Int* any;    // Whether any cell has two rows. Only the device knows.

  static int64_t size_for(int64_t rows) { return 2 * rows + 1; }
  static DuplicateLists in(Int* array, int64_t rows) {
    return {array, array + rows, array + 2 * rows};
  }
};

struct Map {
  int* inputs;   // (outputs, volume)
  int* outputs;  // (rows, volume), or null for a submanifold map.
  DuplicateLists<int> duplicates;
};

// The outputs of a strided map, before they are numbered. It lives in the backend's scratch memory.
struct Outputs {
  HashTable<Run> table;
  uint64_t* keys;   // (runs,), in any order.
  uint32_t* slots;  // (runs,): where each lies in the table. CUDA only.
  int runs;
  int count;
};

// None of these takes a geometry with no rows.
void map_submanifold(Cpu cpu, const Geometry& geometry, const Map& map);
void map_submanifold(const Cuda& cuda, const Geometry& geometry, const Map& map);

// Waits for the GPU.
Outputs find_outputs(Cpu cpu, const Geometry& geometry);
Outputs find_outputs(const Cuda& cuda, const Geometry& geometry);

// `coords` is (outputs.count, 1 + dims).
void map_strided(Cpu cpu, const Geometry& geometry, const Outputs& outputs, int64_t* coords,
                 const Map& map);
void map_strided(const Cuda& cuda, const Geometry& geometry, const Outputs& outputs,
                 int64_t* coords, const Map& map);

}  // namespace pointops::sparse
