// The index from occupied cells to rows that kernel maps and the voxel query share.
//
// A grid is cut along its last axis into runs of 32 cells, so one lookup usually serves a whole
// line of a window. A run has an occupancy bitmask, and its occupied cells have consecutive
// positions in one packed array of rows. So the rows of any range of its cells are contiguous too.
#pragma once

#include <vector>

#include "core/hash_table.h"

namespace pointops::voxel {

struct alignas(8) Run {
  static constexpr int kCells = 32;

  uint32_t occupancy;  // Bit i says that cell i is occupied.
  int first_position;

  // -1 for an empty cell.
  POINTOPS_INLINE int position_of(int cell) const { return position_of_bit(1U << cell); }
  POINTOPS_INLINE int position_of_bit(uint32_t bit) const {
    return (occupancy & bit) == 0 ? -1 : first_position + count_bits(occupancy & (bit - 1));
  }
};

// An entry of a `HashTable`.
struct alignas(16) KeyedRun {
  uint64_t key;
  Run run;
};

// Where a row lies.
struct CellOfRun {
  Run* run;
  int cell;
};

// Fills empty runs and `packed`, (rows,), with the first row of each cell. `insert(row)` returns a
// `CellOfRun`. runs.cuh has the same for CUDA.
template <typename Insert>
std::vector<CellOfRun> index_serially(int rows, int* packed, Insert insert) {
  std::vector<CellOfRun> cells(rows);
  std::vector<Run*> runs;
  for (int row = 0; row < rows; ++row) {
    const auto [run, cell] = cells[row] = insert(row);
    if (run->occupancy == 0) runs.push_back(run);
    run->occupancy |= 1U << cell;
  }
  int position = 0;
  for (Run* run : runs) {
    run->first_position = position;
    position += count_bits(run->occupancy);
  }
  for (int row = rows - 1; row >= 0; --row) {
    packed[cells[row].run->position_of(cells[row].cell)] = row;
  }
  return cells;
}

}  // namespace pointops::voxel
