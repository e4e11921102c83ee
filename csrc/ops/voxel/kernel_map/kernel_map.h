// Kernel maps: which voxels each offset of a sparse convolution's kernel connects.
//
// A map is a table with a row for each output and a column for each offset, which holds the input
// row there, or -1. A strided map has a second table, from each input to its outputs. A
// submanifold map needs none, since its table with the columns reversed is that table.
//
// Voxels are found through the runs of cells of runs.h.
//
//   submanifold   index the inputs, and look up each one's window
//   strided       insert the cells that the inputs reach, number them in the order of their runs,
//                 and look up each input's cells again to fill both tables
//
// Of the rows that share a cell, the first is the one that tables name. Only at the centre of a
// submanifold kernel does each row name itself.
#pragma once

#include "core/backend.h"
#include "core/divider.h"
#include "core/features.h"
#include "ops/voxel/kernel_map/duplicates.h"
#include "ops/voxel/runs.h"

namespace pointops::sparse {

constexpr int kMaxAxes = 4;
constexpr int kMaxVolume = 1 << 15;  // Offsets in a kernel.

using voxel::Run;

// Along an axis, an input at `at` meets the output cell (at * scale + tap * step + shift) / divisor
// under the kernel's offset `tap`, if that is whole and within the grid. One formula with no
// branches serves every mode.
struct Axis {
  int input_size = 1;
  int output_size = 1;
  int kernel = 1;
  int scale = 1, step = 1, shift = 0, divisor = 1;
  Divider by_divisor{1};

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

  POINTOPS_INLINE const Axis& last() const { return axes[kMaxAxes - 1]; }
  POINTOPS_INLINE int runs_in_a_line() const { return ceil_div(last().output_size, Run::kCells); }

  int64_t grid_runs() const {
    int64_t runs = batch * runs_in_a_line();
    for (int axis = 0; axis < kMaxAxes - 1; ++axis) runs *= axes[axis].output_size;
    return runs;
  }

  // With kChecks, it asserts that the row lies within the grid.
  template <bool kChecks = false>
  POINTOPS_INLINE Voxel voxel(int row) const {
    return coords.is_int64 ? read<kChecks, int64_t>(row) : read<kChecks, int32_t>(row);
  }

  // Of the first run of a line of the output grid. Keys start at 1, and rise as the coordinates do.
  POINTOPS_INLINE uint64_t first_key_of(int64_t line) const { return line * runs_in_a_line() + 1; }

  // Calls `visit` for each line of the kernel in turn, with the line of the output grid that the
  // voxel meets under it, or -1.
  template <typename Visit>
  POINTOPS_INLINE void for_each_line(const Voxel& voxel, Visit visit) const {
    for_each_line<0>(voxel, voxel.batch, visit);
  }

 private:
  template <int kAxis, typename Visit>
  POINTOPS_INLINE void for_each_line(const Voxel& voxel, int64_t outer, Visit& visit) const {
    if constexpr (kAxis == kMaxAxes - 1) {
      visit(outer);
    } else {
      const Axis& axis = axes[kAxis];
      POINTOPS_NO_UNROLL
      for (int tap = 0; tap < axis.kernel; ++tap) {
        const int cell = axis.reach(voxel.at[kAxis], tap);
        const int64_t line = outer < 0 || cell < 0 ? -1 : outer * axis.output_size + cell;
        for_each_line<kAxis + 1>(voxel, line, visit);
      }
    }
  }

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

// The runs of the output grid, by key. Unless the grid is very sparse, every run has the slot of
// its key. That spares the probing, and the sort of the keys. Otherwise they are in a hash table.
class RunTable {
 public:
  RunTable() = default;

  // The memory is not yet cleared. `expected` is at least half the runs that will be inserted, and
  // a grid of up to `small_grid` runs is direct however few those are.
  RunTable(Scratch& scratch, const Geometry& geometry, int64_t expected, int64_t small_grid) {
    constexpr int64_t kDirectPerHashed = 4;  // Slots.
    const int64_t keys = geometry.grid_runs() + 1;
    hashed_.slots = Hashed::slots_for(smaller(expected, keys));
    if (keys <= smaller<int64_t>(kDirectPerHashed * hashed_.slots + small_grid, INT32_MAX)) {
      hashed_.slots = static_cast<uint32_t>(keys);
      direct_ = scratch.take<Run>(keys);
    } else {
      hashed_.entries = scratch.take<voxel::KeyedRun>(hashed_.slots);
    }
  }

  POINTOPS_INLINE bool is_direct() const { return direct_ != nullptr; }
  POINTOPS_INLINE int64_t slots() const { return hashed_.slots; }

  POINTOPS_INLINE void* memory() const {
    return is_direct() ? static_cast<void*>(direct_) : hashed_.entries;
  }
  POINTOPS_INLINE int64_t bytes() const {
    return slots() * int64_t(is_direct() ? sizeof(Run) : sizeof(voxel::KeyedRun));
  }

  POINTOPS_INLINE Run& insert(uint64_t key) const {
    return is_direct() ? direct_[key] : hashed_.insert(key).run;
  }

  // The runs at some places of a line, which are usually all the same.
  template <int kCount>
  POINTOPS_INLINE void find(uint64_t first_key, const int (&places)[kCount],
                            Run (&runs)[kCount]) const {
    const auto find_each = [&](auto find_one) {
      POINTOPS_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (i == 0 || places[i] != places[i - 1]) runs[i] = find_one(first_key + places[i]);
      }
    };
    if (is_direct()) {
      find_each([&](uint64_t key) { return direct_[key]; });
    } else {
      find_each([&](uint64_t key) { return hashed_.find(key).run; });
    }
    POINTOPS_UNROLL
    for (int i = 1; i < kCount; ++i) {
      if (places[i] == places[i - 1]) runs[i] = runs[i - 1];
    }
  }

  POINTOPS_INLINE Run& run_in(int64_t slot) const {
    return *(is_direct() ? direct_ + slot : &hashed_.entries[slot].run);
  }
  POINTOPS_INLINE uint64_t key_in(int64_t slot) const {
    return is_direct() ? slot : hashed_.entries[slot].key;
  }

 private:
  using Hashed = HashTable<voxel::KeyedRun>;

  Run* direct_ = nullptr;
  Hashed hashed_{};
};

struct Map {
  int* inputs;   // (outputs, volume)
  int* outputs;  // (rows, volume), or null for a submanifold map.
  DuplicateLists<int> duplicates;
};

// The outputs of a strided map, before they are numbered. It lives in the backend's scratch memory.
struct Outputs {
  RunTable table;
  uint64_t* keys;   // (runs,), in the order of their slots. CUDA lists only a hash table's.
  uint32_t* slots;  // (runs,): where each lies in the table. CUDA only.
  int runs;
  int count;
};

struct OutputCoords {
  void* values;  // (outputs, 1 + dims)
  bool is_int64;

  POINTOPS_INLINE void set(int row, int dims, const Voxel& voxel) const {
    is_int64 ? set<int64_t>(row, dims, voxel) : set<int32_t>(row, dims, voxel);
  }

 private:
  template <typename Index>
  POINTOPS_INLINE void set(int row, int dims, const Voxel& voxel) const {
    Index* to = static_cast<Index*>(values) + int64_t{row} * (1 + dims);
    *to++ = static_cast<Index>(voxel.batch);
    POINTOPS_UNROLL
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (axis >= kMaxAxes - dims) *to++ = voxel.at[axis];
    }
  }
};

// None of these takes a geometry with no rows.
void map_submanifold(Cpu cpu, const Geometry& geometry, const Map& map);
void map_submanifold(const Cuda& cuda, const Geometry& geometry, const Map& map);

// Waits for the GPU.
Outputs find_outputs(Cpu cpu, const Geometry& geometry);
Outputs find_outputs(const Cuda& cuda, const Geometry& geometry);

void map_strided(Cpu cpu, const Geometry& geometry, const Outputs& outputs,
                 const OutputCoords& coords, const Map& map);
void map_strided(const Cuda& cuda, const Geometry& geometry, const Outputs& outputs,
                 const OutputCoords& coords, const Map& map);

}  // namespace pointops::sparse
