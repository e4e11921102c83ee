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

struct Axis {
  int64_t input_size = 1;
  int64_t output_size = 1;
  int kernel = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;
  Divider by_kernel{1};

  // The cell of the output grid that an input at `at` meets under offset `tap`, or -1.
  POINTOPS_INLINE int64_t reach(int64_t at, int tap, bool is_regular) const {
    const int64_t shift = int64_t{tap} * dilation - padding;
    int64_t cell = is_regular ? at - shift : at * stride + shift;
    if (is_regular && stride > 1) {
      const int64_t quotient = stride == 2 ? cell >> 1 : cell / stride;
      cell = quotient * stride == cell ? quotient : -1;
    }
    return cell >= 0 && cell < output_size ? cell : -1;
  }
};

// The inputs, and the kernel that slides over them. A line of the kernel is its offsets along the
// last axis, and a line of the grid likewise.
struct Geometry {
  Indices coords;  // (rows, 1 + dims)
  int rows;
  int dims;
  int64_t batch;
  Axis axes[kMaxAxes];  // The last `dims` are in use.
  int volume;
  bool is_regular;  // Otherwise submanifold or transposed, which share a formula.

  POINTOPS_INLINE const Axis& last() const { return axes[kMaxAxes - 1]; }
  POINTOPS_INLINE int lines() const { return volume / last().kernel; }

  POINTOPS_INLINE int64_t batch_of(int row) const { return coords[int64_t{row} * (1 + dims)]; }
  POINTOPS_INLINE int64_t coordinate(int row, int axis) const {
    return coords[(int64_t{row} + 1) * (1 + dims) - kMaxAxes + axis];
  }

  POINTOPS_INLINE void assert_inside([[maybe_unused]] int row) const {
#ifdef __CUDA_ARCH__
    bool is_inside = batch_of(row) >= 0 && batch_of(row) < batch;
    POINTOPS_UNROLL
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (axis < kMaxAxes - dims) continue;
      is_inside &= coordinate(row, axis) >= 0 && coordinate(row, axis) < axes[axis].input_size;
    }
    POINTOPS_DEVICE_ASSERT(is_inside, "pointops: coords must lie within grid_shape");
#endif
  }

  // The line of the output grid that a row meets under a line of the kernel, or -1.
  POINTOPS_INLINE int64_t reach_line(int row, int line) const {
    int64_t found = 0;
    int64_t step = 1;
    bool exists = true;
    POINTOPS_UNROLL
    for (int axis = kMaxAxes - 2; axis >= 0; --axis) {
      if (axis < kMaxAxes - dims) continue;
      const int rest = axes[axis].by_kernel.quotient(line);
      const int tap = line - rest * axes[axis].kernel;
      line = rest;
      const int64_t cell = axes[axis].reach(coordinate(row, axis), tap, is_regular);
      exists &= cell >= 0;
      found += cell * step;
      step *= axes[axis].output_size;
    }
    return exists ? found + batch_of(row) * step : -1;
  }

  // Keys start at 1, and rise as the coordinates do.
  POINTOPS_INLINE uint64_t key_of(int64_t line, uint64_t cell) const {
    return line * runs_in_a_line() + cell / Run::kCells + 1;
  }

  POINTOPS_INLINE int64_t runs_in_a_line() const {
    return ceil_div(last().output_size, Run::kCells);
  }

  // Calls `visit(offset, key, cell within the run)` for each offset of a line of the kernel. The
  // key is 0 where the offset reaches no cell.
  template <typename Visit>
  POINTOPS_INLINE void for_each_offset(int row, int line, Visit visit) const {
    const int64_t grid_line = reach_line(row, line);
    const int64_t at = coordinate(row, kMaxAxes - 1);
    for (int tap = 0; tap < last().kernel; ++tap) {
      const int64_t cell = grid_line < 0 ? -1 : last().reach(at, tap, is_regular);
      visit(line * last().kernel + tap, cell < 0 ? 0 : key_of(grid_line, cell),
            static_cast<int>(static_cast<uint64_t>(cell) % Run::kCells));
    }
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
