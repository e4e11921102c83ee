// The steps that build a kernel map, for one row, line or run each. Both devices share them.
#pragma once

#include <numeric>

#include "ops/voxel/kernel_map/kernel_map.h"

namespace pointops::sparse {

// Finds the positions of cells. It remembers the last run, which is usually the next one too.
struct CellFinder {
  const HashTable<Run>& table;
  uint64_t last_key = 0;
  Run run{};

  POINTOPS_INLINE int position_of(uint64_t key, int cell) {
    if (key == 0) return -1;
    if (key != last_key) run = table.find(key);
    last_key = key;
    return run.position_of(cell);
  }
};

POINTOPS_INLINE void occupy(const HashTable<Run>& table, uint64_t key, uint32_t cells) {
#ifdef __CUDA_ARCH__
  atomicOr(&table.insert(key).occupancy, cells);
#else
  table.insert(key).occupancy |= cells;
#endif
}

// Rows that share a cell compete for an entry. As unsigned numbers, every row is below -1.
POINTOPS_INLINE void keep_lowest_row(int* entry, int row) {
  auto* const bits = reinterpret_cast<uint32_t*>(entry);
  const auto wanted = static_cast<uint32_t>(row);
#ifdef __CUDA_ARCH__
  atomicMin(bits, wanted);
#else
  uint32_t seen = UINT32_MAX;
  while (wanted < seen && !__atomic_compare_exchange_n(bits, &seen, wanted, true, __ATOMIC_RELAXED,
                                                       __ATOMIC_RELAXED)) {
  }
#endif
}

// A row's own cell in a submanifold map.
struct OwnCell {
  uint64_t key;
  int cell;

  POINTOPS_INLINE OwnCell(const Geometry& geometry, const Voxel& voxel)
      : key(geometry.key_of(geometry.reach_line(voxel, geometry.lines / 2),
                            voxel.at[kMaxAxes - 1])),
        cell(voxel.at[kMaxAxes - 1] % Run::kCells) {}
};

POINTOPS_INLINE void insert_input(const Geometry& geometry, const HashTable<Run>& table, int row) {
  const OwnCell own(geometry, geometry.voxel<true>(row));
  occupy(table, own.key, 1U << own.cell);
}

// `rows` starts as -1, and gets the first row of the cell at each position.
POINTOPS_INLINE void list_input(const Geometry& geometry, const HashTable<Run>& table, int* rows,
                                int row) {
  const OwnCell own(geometry, geometry.voxel(row));
  keep_lowest_row(rows + table.find(own.key).position_of(own.cell), row);
}

// Writes a line of a row of the table, and at the centre the first row of the cell.
POINTOPS_INLINE void look_up_inputs(const Geometry& geometry, const HashTable<Run>& table,
                                    const int* rows, const Map& map, int row, int line) {
  CellFinder finder{table};
  geometry.for_each_offset(geometry.voxel(row), line, [&](int offset, uint64_t key, int cell) {
    const int position = finder.position_of(key, cell);
    const int found = position < 0 ? -1 : rows[position];
    const bool is_centre = offset == geometry.volume / 2;
    if (is_centre) map.duplicates.first[row] = found;
    map.inputs[row * geometry.volume + offset] = is_centre ? row : found;
  });
}

// The slots of a strided map's hash table. Few lines of the kernel reach two runs, but all could.
inline uint32_t output_slots(const Geometry& geometry) {
  double lines = geometry.rows;
  double grid_runs = static_cast<double>(geometry.batch * geometry.runs_in_a_line());
  const auto taps = [&](const Axis& axis) {
    const int period = axis.divisor / std::gcd(axis.divisor, axis.step);
    return ceil_div(int64_t{axis.kernel}, period);
  };
  for (int axis = 0; axis < kMaxAxes - 1; ++axis) {
    lines *= static_cast<double>(taps(geometry.axes[axis]));
    grid_runs *= static_cast<double>(geometry.axes[axis].output_size);
  }
  const Axis& last = geometry.last();
  const int64_t span = int64_t{last.kernel - 1} * std::abs(last.step);
  const auto runs = static_cast<double>(smaller(taps(last), ceil_div(span, Run::kCells) + 1));
  // The table has twice as many slots as this, so it can never fill.
  const double expected = lines * (runs == 2 ? 1.2 : runs);
  return HashTable<Run>::slots_for(static_cast<int64_t>(smaller(expected, grid_runs)));
}

POINTOPS_INLINE void insert_outputs(const Geometry& geometry, const HashTable<Run>& table, int row,
                                    int line) {
  const Voxel voxel = geometry.voxel<true>(row);
  uint64_t pending = 0;
  uint32_t cells = 0;
  geometry.for_each_offset(voxel, line, [&](int /*offset*/, uint64_t key, int cell) {
    if (key == 0) return;
    if (key != pending && cells != 0) occupy(table, pending, cells);
    cells = (key == pending ? cells : 0) | 1U << cell;
    pending = key;
  });
  if (cells != 0) occupy(table, pending, cells);
}

// Gives a run's cells the rows from `first_row` on as their positions, and writes the coordinates
// of those that are `wanted`.
POINTOPS_INLINE void number_outputs(const Geometry& geometry, Run& entry, int first_row,
                                    uint32_t wanted, int64_t* coords) {
  const Run run{entry.key, entry.occupancy, first_row};
  if ((wanted & 1) != 0) entry.first_position = first_row;
  if ((wanted & run.occupancy) == 0) return;
  const uint64_t runs = geometry.runs_in_a_line();
  uint64_t rest = (run.key - 1) / runs;
  const auto first_cell = static_cast<int64_t>(run.key - 1 - rest * runs) * Run::kCells;
  int64_t line[kMaxAxes - 1];
  POINTOPS_UNROLL
  for (int axis = kMaxAxes - 2; axis >= 0; --axis) {
    line[axis] = static_cast<int64_t>(rest % geometry.axes[axis].output_size);
    rest /= geometry.axes[axis].output_size;
  }
  for (uint32_t cells = run.occupancy & wanted; cells != 0; cells &= cells - 1) {
    int64_t* to = coords + int64_t{run.position_of(lowest_bit(cells))} * (1 + geometry.dims);
    *to++ = static_cast<int64_t>(rest);
    POINTOPS_UNROLL
    for (int axis = 0; axis < kMaxAxes - 1; ++axis) {
      if (axis >= kMaxAxes - geometry.dims) *to++ = line[axis];
    }
    *to = first_cell + lowest_bit(cells);
  }
}

// Enters a line of a row's pairs into both tables. `map.inputs` starts as -1.
POINTOPS_INLINE void connect(const Geometry& geometry, const HashTable<Run>& table, const Map& map,
                             int row, int line) {
  CellFinder finder{table};
  geometry.for_each_offset(geometry.voxel(row), line, [&](int offset, uint64_t key, int cell) {
    const int output = finder.position_of(key, cell);
    if (output >= 0) keep_lowest_row(map.inputs + (output * geometry.volume + offset), row);
    map.outputs[row * geometry.volume + offset] = output;
  });
}

// The first row of a row's cell, once the tables are complete. In a strided map, that is the row
// which any of its outputs names.
POINTOPS_INLINE int first_of_cell(const Map& map, int volume, int row) {
  if (map.outputs == nullptr) return map.duplicates.first[row];
  for (int offset = 0; offset < volume; ++offset) {
    const int output = map.outputs[row * volume + offset];
    if (output >= 0) return map.inputs[output * volume + offset];
  }
  return row;
}

}  // namespace pointops::sparse
