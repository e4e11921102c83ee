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

// Up to three consecutive taps of the kernel's last axis, as one voxel meets them in every line.
struct Taps {
  static constexpr int kMost = 3;

  int count;
  int cells[kMost];
  int runs[kMost];       // Within the line. A tap that reaches no cell borrows a neighbour's.
  uint32_t bits[kMost];  // The cell's bit of the occupancy, or 0.

  POINTOPS_INLINE Taps(const Axis& axis, int at, int first)
      : count(smaller(axis.kernel - first, kMost)) {
    int run = 0;
    POINTOPS_UNROLL
    for (int i = kMost - 1; i >= 0; --i) {
      cells[i] = i < count ? axis.reach(at, first + i) : -1;
      if (cells[i] >= 0) run = cells[i] / Run::kCells;
    }
    POINTOPS_UNROLL
    for (int i = 0; i < kMost; ++i) {
      if (cells[i] >= 0) run = cells[i] / Run::kCells;
      runs[i] = run;
      bits[i] = cells[i] < 0 ? 0 : 1U << cells[i] % Run::kCells;
    }
  }
};

using Positions = int[Taps::kMost];

// Calls `visit(line, taps, positions)` for the kernel's offsets in turn, a few taps at a time, with
// the line of the grid and the positions of the cells that the row meets under them, or -1.
template <typename Visit>
POINTOPS_INLINE void look_up(const Geometry& geometry, const RunTable& table, int row,
                             Visit visit) {
  const Voxel voxel = geometry.voxel(row);
  const Axis& last = geometry.last();
  Taps taps(last, voxel.at[kMaxAxes - 1], 0);
  geometry.for_each_line(voxel, [&](int64_t line) {
    POINTOPS_NO_UNROLL
    for (int first = 0; first < last.kernel; first += Taps::kMost) {
      if (last.kernel > Taps::kMost) taps = Taps(last, voxel.at[kMaxAxes - 1], first);
      Run runs[Taps::kMost] = {};
      if (line >= 0) table.find(geometry.first_key_of(line), taps.runs, runs);
      Positions positions;
      POINTOPS_UNROLL
      for (int i = 0; i < Taps::kMost; ++i) positions[i] = runs[i].position_of_bit(taps.bits[i]);
      visit(line, taps, positions);
    }
  });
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

// `cell` counts through the output grid, in the order of the coordinates.
POINTOPS_INLINE void write_coords(const Geometry& geometry, const OutputCoords& coords, int output,
                                  uint64_t cell) {
  Voxel voxel{};
  POINTOPS_UNROLL
  for (int axis = kMaxAxes - 1; axis >= 0; --axis) {
    if (axis < kMaxAxes - geometry.dims) break;
    voxel.at[axis] = static_cast<int>(cell % geometry.axes[axis].output_size);
    cell /= geometry.axes[axis].output_size;
  }
  voxel.batch = static_cast<int64_t>(cell);
  coords.set(output, geometry.dims, voxel);
}

// Enters a row into `map.inputs`, which starts as -1, and calls `visit` as `look_up` does, with its
// outputs. It leaves in `map.duplicates.first` what `first_of_cell` needs.
template <typename Visit>
POINTOPS_INLINE void connect(const Geometry& geometry, const RunTable& table, const Map& map,
                             int row, Visit visit) {
  int offset = 0;
  int entry = -1;
  look_up(geometry, table, row, [&](int64_t line, const Taps& taps, const Positions& outputs) {
    POINTOPS_UNROLL
    for (int i = 0; i < Taps::kMost; ++i) {
      if (outputs[i] < 0) continue;
      entry = outputs[i] * geometry.volume + offset + i;
      keep_lowest_row(map.inputs + entry, row);
    }
    offset += taps.count;
    visit(line, taps, outputs);
  });
  map.duplicates.first[row] = entry;
}

// The first row of a row's cell in a strided map: the row that any of its outputs names.
POINTOPS_INLINE int first_of_cell(const Map& map, int row) {
  const int entry = map.duplicates.first[row];
  return entry < 0 ? row : map.inputs[entry];
}

}  // namespace pointops::sparse
