// Builds the index of runs.h within a cooperative kernel, with a thread for each row at a time.
// Slots and positions depend on timing, but the row that a cell names does not.
#pragma once

#include "core/resident_grid.cuh"
#include "ops/voxel/runs.h"

namespace pointops::voxel {

struct Indexing {
  struct alignas(16) Placed {
    Run* run;
    int cell;
    bool opened_run;  // True for exactly one row of each run.
  };

  int rows;
  void* table;
  int64_t table_bytes;
  int* packed;     // (rows,)
  Placed* placed;  // (rows + 1,): the last one's `cell` counts the positions that are taken.

  Indexing(const Cuda& cuda, int rows, void* table, int64_t table_bytes, int* packed)
      : rows(rows),
        table(table),
        table_bytes(table_bytes),
        packed(packed),
        placed(cuda.scratch.take<Placed>(rows + 1)) {}

  Grid grid(const Cuda& cuda) const {
    return resident_grid(cuda, larger<int64_t>(rows, table_bytes / 128));
  }

  // Clears the table and fills it. `insert(row)` returns a `CellOfRun`, and `on_duplicate()` is
  // called if two rows share a cell. Other blocks see the index after the next barrier.
  template <typename Insert, typename OnDuplicate>
  __device__ void build(Insert insert, OnDuplicate on_duplicate) const {
    int& taken = placed[rows].cell;
    if (thread_index() == 0) taken = 0;
    fill_words(table, table_bytes / sizeof(int), 0);
    fill_words(packed, rows, -1);
    sync_grid();

    for_each_own(rows, [&](int row) {
      const auto [run, cell] = insert(row);
      const uint32_t before = atomicOr(&run->occupancy, 1U << cell);
      placed[row] = {run, cell, before == 0};
      if (before >> cell & 1) on_duplicate();
    });
    sync_grid();

    // A prefix sum lets one atomic add reserve the positions of all the runs that a block opened.
    __shared__ int start;
    for (int first = blockIdx.x * kResidentThreads; first < rows; first += grid_threads()) {
      const int row = first + threadIdx.x;
      const Placed own = row < rows ? placed[row] : Placed{};
      const int cells = own.opened_run ? __popc(own.run->occupancy) : 0;
      const auto [before, total] = block_exclusive_scan(cells);
      if (threadIdx.x == 0) start = atomicAdd(&taken, total);
      __syncthreads();
      if (own.opened_run) own.run->first_position = start + before;
    }
    sync_grid();

    // As unsigned numbers, every row is below -1.
    for_each_own(rows,
                 [&](int row) { atomicMin(reinterpret_cast<unsigned*>(entry_of(row)), row); });
  }

  // The entry of `packed` for a row's cell.
  __device__ int* entry_of(int row) const {
    const Placed own = placed[row];
    return packed + Run(*own.run).position_of(own.cell);
  }
};

}  // namespace pointops::voxel
