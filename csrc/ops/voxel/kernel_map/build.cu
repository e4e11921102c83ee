// Kernel maps on CUDA. A thread owns a row or a run. Slots of the hash tables depend on timing, but
// the maps do not.

#include <cub/device/device_radix_sort.cuh>

#include "core/cub.cuh"
#include "ops/voxel/kernel_map/steps.h"
#include "ops/voxel/runs.cuh"

namespace pointops::sparse {
namespace {

// A direct table of this many runs is cleared and scanned in a few microseconds.
constexpr int64_t kSmallGrid = 1 << 20;

// A lane finds the entries of one row of a table. They pass through shared memory, 32 offsets at a
// time, so that the warp can store them coalesced.
class TableWriter {
 public:
  static Grid grid(const Geometry& geometry) {
    constexpr int kThreads = 4 * kWarpSize;
    const size_t bytes = kThreads * pitch(geometry.volume) * sizeof(int);
    return Grid{ceil_div(geometry.rows, kThreads), kThreads, 1, bytes}.dependent();
  }

  __device__ TableWriter(const Geometry& geometry, int* table)
      : table_(table),
        volume_(geometry.volume),
        first_row_(thread_index() - lane_index()),
        rows_(smaller(geometry.rows - first_row_, kWarpSize)) {
    extern __shared__ int memory[];
    tile_ = memory + warp_index() * kWarpSize * pitch(volume_);
  }

  __device__ bool is_idle() const { return rows_ <= 0; }

  // Lanes beyond the table repeat its last row.
  __device__ int row() const { return first_row_ + smaller(lane_index(), rows_ - 1); }

  // The whole warp writes each offset in turn. The table gets `finish(row, offset, value)`.
  template <typename Finish>
  __device__ void write(int offset, int value, Finish finish) const {
    const int width = offset % unsigned{kWarpSize} + 1;
    tile_[lane_index() * pitch(volume_) + width - 1] = value;
    if (width < kWarpSize && offset + 1 < volume_) return;
    __syncwarp();
    constexpr int kAtOnce = 9;
    const float inverse = __frcp_rn(width);
    for (int first = lane_index(); first < rows_ * width; first += kAtOnce * kWarpSize) {
      int places[kAtOnce], entries[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int item = smaller(first + i * kWarpSize, rows_ * width - 1);
        const int row = small_quotient(item, inverse);
        const int column = item - row * width;
        const int at = offset + 1 - width + column;
        places[i] = (first_row_ + row) * volume_ + at;
        entries[i] = finish(first_row_ + row, at, tile_[row * pitch(volume_) + column]);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kWarpSize < rows_ * width) table_[places[i]] = entries[i];
      }
    }
    __syncwarp();
  }

 private:
  // An odd pitch keeps the lanes in different banks.
  POINTOPS_INLINE static int pitch(int volume) { return smaller(volume, kWarpSize) | 1; }

  int* const table_;
  const int volume_, first_row_, rows_;
  int* tile_;
};

// Fills the lists, of which `any` is already being set. `first_of(row)` is the first row of its
// cell, and is asked only after a barrier. `links` is scratch with an entry for each row.
template <typename FirstOf>
__device__ void list_duplicates(const DuplicateLists<int>& lists, int rows, int* links,
                                FirstOf first_of) {
  for_each_own(rows, [&](int row) { lists.next[row] = links[row] = -1; });
  sync_grid();
  const bool any = *lists.any != 0;
  // A cell's later rows are chained to its first in whatever order the atomics land.
  for_each_own(rows, [&](int row) {
    const int first = lists.first[row] = any ? first_of(row) : row;
    if (first != row) links[row] = atomicExch(links + first, row);
  });
  if (!any) return;
  sync_grid();
  // Each row walks the chain to find its successor, so that sums over a cell have one order.
  for_each_own(rows, [&](int row) {
    unsigned next = UINT32_MAX;
    for (int other = links[lists.first[row]]; other >= 0; other = links[other]) {
      if (other > row) next = min(next, other);
    }
    lists.next[row] = static_cast<int>(next);
  });
}

__global__ void __launch_bounds__(kResidentThreads, 1)
    index_inputs(const __grid_constant__ Geometry geometry, const RunTable table,
                 const voxel::Indexing indexing, const DuplicateLists<int> lists, int* links) {
  if (thread_index() == 0) *lists.any = 0;
  indexing.build([&](int row) { return insert_input(geometry, table, row); },
                 [&] { *lists.any = 1; });
  list_duplicates(lists, geometry.rows, links, [&](int row) { return *indexing.entry_of(row); });
}

__global__ void look_up_inputs(const __grid_constant__ Geometry geometry, const RunTable table,
                               const int* packed, int* inputs) {
  wait_and_hold_next_grid();
  const TableWriter writer(geometry, inputs);
  if (writer.is_idle()) return;
  look_up(geometry, table, writer.row(), [&](int offset, int position) {
    writer.write(offset, position, [&](int row, int at, int found) {
      return input_at(geometry, packed, row, at, found);
    });
  });
}

struct Totals {
  int runs, cells;
};

// Lists the keys of the runs that the inputs reach, in the order of their slots.
__global__ void __launch_bounds__(kResidentThreads, 1)
    find_runs(const __grid_constant__ Geometry geometry, const Outputs outputs, Totals* totals,
              int* block_sums) {
  const RunTable& table = outputs.table;
  if (thread_index() == 0) totals->cells = 0;
  fill_words(table.memory(), table.bytes() / sizeof(int), 0);
  sync_grid();
  for_each_own(geometry.rows, [&](int row) { insert_outputs(geometry, table, row); });
  sync_grid();
  int cells = 0;
  const int runs = grid_scan(
      table.slots(), block_sums, [&](int64_t slot) { return table.run_in(slot).occupancy != 0; },
      [&](int64_t slot, bool is_occupied, int run) {
        if (!is_occupied) return;
        outputs.keys[run] = table.key_in(slot);
        cells += __popc(table.run_in(slot).occupancy);
      });
  cells = block_sum(cells);
  if (threadIdx.x == 0) atomicAdd(&totals->cells, cells);
  if (thread_index() == grid_threads() - 1) totals->runs = runs;
}

// Numbers the cells of the runs, whose keys are now sorted, and clears the map for `connect_rows`.
__global__ void __launch_bounds__(kResidentThreads, 1)
    number_runs(const __grid_constant__ Geometry geometry, const Outputs outputs,
                const OutputCoords coords, const Map map, int* block_sums) {
  if (thread_index() == 0) *map.duplicates.any = 0;
  fill_words(map.inputs, int64_t{outputs.count} * geometry.volume, -1);
  grid_scan(
      outputs.runs, block_sums,
      [&](int64_t run) { return __popc(outputs.table.find(outputs.keys[run]).occupancy); },
      [&](int64_t run, int /*cells*/, int first_row) {
        number_outputs(geometry, outputs.table, outputs.keys[run], first_row, coords);
      });
}

__global__ void connect_rows(const __grid_constant__ Geometry geometry, const RunTable table,
                             const Map map) {
  wait_and_hold_next_grid();
  const TableWriter writer(geometry, map.outputs);
  if (writer.is_idle()) return;
  connect(geometry, table, map, writer.row(), [&](int offset, int output) {
    writer.write(offset, output, [](int /*row*/, int /*at*/, int found) { return found; });
  });
}

__global__ void __launch_bounds__(kResidentThreads, 1)
    find_duplicates(const Map map, int rows, int* links) {
  for_each_own(rows, [&](int row) {
    if (first_of_cell(map, row) != row) *map.duplicates.any = 1;
  });
  list_duplicates(map.duplicates, rows, links, [&](int row) { return first_of_cell(map, row); });
}

uint64_t* sorted_keys(const Cuda& cuda, const Geometry& geometry, const Outputs& outputs) {
  if (outputs.table.is_direct() || outputs.runs == 0) return outputs.keys;
  auto* keys = cuda.scratch.take<uint64_t>(outputs.runs);
  run_cub(cuda, [&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(storage, bytes, outputs.keys, keys, outputs.runs, 0,
                                          bits_for(geometry.grid_runs() + 1), cuda.stream);
  });
  return keys;
}

}  // namespace

void map_submanifold(const Cuda& cuda, const Geometry& geometry, const Map& map) {
  const RunTable table(cuda.scratch, geometry, geometry.rows, kSmallGrid);
  int* packed = cuda.scratch.take<int>(2 * int64_t{geometry.rows});
  const voxel::Indexing indexing(cuda, geometry.rows, table.memory(), table.bytes(), packed);
  launch(cuda, index_inputs, indexing.grid(cuda), geometry, table, indexing, map.duplicates,
         packed + geometry.rows);
  launch(cuda, look_up_inputs, TableWriter::grid(geometry), geometry, table, packed, map.inputs);
}

Outputs find_outputs(const Cuda& cuda, const Geometry& geometry) {
  const RunTable table(cuda.scratch, geometry, expected_runs(geometry), kSmallGrid);
  Outputs outputs{table, cuda.scratch.take<uint64_t>(table.most_runs), 0, 0};
  const Grid grid = resident_grid(cuda, larger<int64_t>(geometry.rows, table.slots() / 4));
  Totals* totals = cuda.scratch.take<Totals>(1);
  launch(cuda, find_runs, grid, geometry, outputs, totals, cuda.scratch.take<int>(grid.blocks));
  Totals found{};
  check_cuda(cudaMemcpyAsync(&found, totals, sizeof(found), cudaMemcpyDeviceToHost, cuda.stream));
  check_cuda(cudaStreamSynchronize(cuda.stream));
  return {table, outputs.keys, found.runs, found.cells};
}

void map_strided(const Cuda& cuda, const Geometry& geometry, const Outputs& outputs,
                 const OutputCoords& coords, const Map& map) {
  const Outputs sorted{outputs.table, sorted_keys(cuda, geometry, outputs), outputs.runs,
                       outputs.count};
  const Grid grid = resident_grid(cuda, int64_t{outputs.count} * geometry.volume / 16 + 1);
  int* scratch = cuda.scratch.take<int>(larger<int64_t>(geometry.rows, grid.blocks));
  launch(cuda, number_runs, grid, geometry, sorted, coords, map, scratch);
  launch(cuda, connect_rows, TableWriter::grid(geometry), geometry, outputs.table, map);
  launch(cuda, find_duplicates, resident_grid(cuda, geometry.rows), map, geometry.rows, scratch);
}

}  // namespace pointops::sparse
