// The steps that build a kernel map, for one row or run each. Both devices share them.
#pragma once

#include <numeric>

#include "ops/voxel/kernel_map/kernel_map.h"

namespace pointops::sparse {

POINTOPS_INLINE void occupy(Run& run, uint32_t cells) {
#ifdef __CUDA_ARCH__
  atomicOr(&run.occupancy, cells);
#else
  run.occupancy |= cells;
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

// Adds the run of a row's own cell, in a submanifold map.
POINTOPS_INLINE voxel::CellOfRun insert_input(const Geometry& geometry, const RunTable& table,
                                              int row) {
  const Voxel voxel = geometry.voxel<true>(row);
  int64_t line = voxel.batch;
  POINTOPS_UNROLL
  for (int axis = 0; axis < kMaxAxes - 1; ++axis) {
    line = line * geometry.axes[axis].output_size + voxel.at[axis];
  }
  const int cell = voxel.at[kMaxAxes - 1];
  return {&table.insert(geometry.first_key_of(line) + cell / Run::kCells), cell % Run::kCells};
}

// Calls `visit(offset, position)` for each offset in turn, with the position of the cell that the
// row meets under it, or -1.
template <typename Visit>
POINTOPS_INLINE void look_up(const Geometry& geometry, const RunTable& table, int row,
                             Visit visit) {
  const Voxel voxel = geometry.voxel(row);
  int offset = 0;
  geometry.for_each_line(voxel, [&](int64_t line) {
    int known = -1;  // Which of the line's runs `run` is. It usually serves every tap.
    Run run{};
    POINTOPS_NO_UNROLL
    for (int tap = 0; tap < geometry.last().kernel; ++tap) {
      const int cell = line < 0 ? -1 : geometry.last().reach(voxel.at[kMaxAxes - 1], tap);
      if (cell >= 0 && cell / Run::kCells != known) {
        known = cell / Run::kCells;
        run = table.find(geometry.first_key_of(line) + known);
      }
      visit(offset++, cell < 0 ? -1 : run.position_of(cell % Run::kCells));
    }
  });
}

// An entry of a submanifold map's table, from the position that `look_up` found.
POINTOPS_INLINE int input_at(const Geometry& geometry, const int* packed, int row, int offset,
                             int position) {
  return offset == geometry.volume / 2 ? row : position < 0 ? -1 : packed[position];
}

// At least half the most runs that a strided map's outputs could have. Few lines of the kernel
// reach two runs, but all could.
inline int64_t expected_runs(const Geometry& geometry) {
  const auto taps = [&](const Axis& axis) {
    const int period = axis.divisor / std::gcd(axis.divisor, axis.step);
    return ceil_div(int64_t{axis.kernel}, period);
  };
  int64_t lines = geometry.rows;
  for (int axis = 0; axis < kMaxAxes - 1; ++axis) lines *= taps(geometry.axes[axis]);
  const Axis& last = geometry.last();
  const int64_t span = int64_t{last.kernel - 1} * std::abs(last.step);
  const int64_t runs = smaller(taps(last), ceil_div(span, Run::kCells) + 1);
  return runs == 2 ? lines + lines / 5 : lines * runs;
}

POINTOPS_INLINE void insert_outputs(const Geometry& geometry, const RunTable& table, int row) {
  const Voxel voxel = geometry.voxel<true>(row);
  // Each run that the taps reach along the last axis is entered once in each line.
  for (int tap = 0; tap < geometry.last().kernel;) {
    int run = -1;
    uint32_t cells = 0;
    for (; tap < geometry.last().kernel; ++tap) {
      const int cell = geometry.last().reach(voxel.at[kMaxAxes - 1], tap);
      if (cell < 0) continue;
      if (cells != 0 && cell / Run::kCells != run) break;
      run = cell / Run::kCells;
      cells |= 1U << cell % Run::kCells;
    }
    if (cells == 0) return;
    geometry.for_each_line(voxel, [&](int64_t line) {
      if (line >= 0) occupy(table.insert(geometry.first_key_of(line) + run), cells);
    });
  }
}

// Gives a run's cells the rows from `first_row` on as their positions, and writes their
// coordinates.
POINTOPS_INLINE void number_outputs(const Geometry& geometry, const RunTable& table, uint64_t key,
                                    int first_row, const OutputCoords& coords) {
  Run& run = table.insert(key);
  run.first_position = first_row;
  const uint64_t runs = geometry.runs_in_a_line();
  uint64_t rest = (key - 1) / runs;
  const auto first_cell = static_cast<int>(key - 1 - rest * runs) * Run::kCells;
  Voxel voxel{};
  POINTOPS_UNROLL
  for (int axis = kMaxAxes - 2; axis >= 0; --axis) {
    if (axis < kMaxAxes - geometry.dims) break;
    voxel.at[axis] = static_cast<int>(rest % geometry.axes[axis].output_size);
    rest /= geometry.axes[axis].output_size;
  }
  voxel.batch = static_cast<int64_t>(rest);
  for (uint32_t cells = run.occupancy; cells != 0; cells &= cells - 1) {
    voxel.at[kMaxAxes - 1] = first_cell + lowest_bit(cells);
    coords.set(first_row++, geometry.dims, voxel);
  }
}

// Enters a row into `map.inputs`, which starts as -1, and calls `write(offset, output)` for each of
// its entries of `map.outputs`. It leaves in `map.duplicates.first` what `first_of_cell` needs.
template <typename Write>
POINTOPS_INLINE void connect(const Geometry& geometry, const RunTable& table, const Map& map,
                             int row, Write write) {
  int entry = -1;
  look_up(geometry, table, row, [&](int offset, int output) {
    if (output >= 0) {
      entry = output * geometry.volume + offset;
      keep_lowest_row(map.inputs + entry, row);
    }
    write(offset, output);
  });
  map.duplicates.first[row] = entry;
}

// The first row of a row's cell in a strided map: the row that any of its outputs names.
POINTOPS_INLINE int first_of_cell(const Map& map, int row) {
  const int entry = map.duplicates.first[row];
  return entry < 0 ? row : map.inputs[entry];
}

}  // namespace pointops::sparse
