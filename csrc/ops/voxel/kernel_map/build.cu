// Kernel maps on CUDA. A thread owns a row, a run, or one line of the kernel around a row. Slots of
// the hash tables depend on timing, but the maps do not.

#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "core/cub.cuh"
#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/voxel/kernel_map/steps.h"

namespace pointops::sparse {
namespace {

template <typename T>
T* take_filled(const Cuda& cuda, int64_t count, int byte) {
  T* values = cuda.scratch.take<T>(count);
  check_cuda(cudaMemsetAsync(values, byte, count * sizeof(T), cuda.stream));
  return values;
}

struct Totals {
  int runs, cells;
};

// One more entry after the table holds its totals, so that one memset clears both.
HashTable<Run> empty_table(const Cuda& cuda, uint32_t slots) {
  return {take_filled<Run>(cuda, int64_t{slots} + 1, 0), slots};
}

Totals* totals_of(const HashTable<Run>& table) {
  return reinterpret_cast<Totals*>(table.entries + table.slots);
}

Grid thread_per_line(const Geometry& geometry) {
  return thread_per_item(int64_t{geometry.rows} * geometry.lines);
}

struct RowAndLine {
  int row, line;
};

__device__ RowAndLine own_line(const Geometry& geometry) {
  const auto thread = static_cast<int>(thread_index());
  const int row = geometry.by_lines.quotient(thread);
  return {row, thread - row * geometry.lines};
}

__global__ void insert_rows(const __grid_constant__ Geometry geometry, const HashTable<Run> table) {
  if (thread_index() < geometry.rows) insert_input(geometry, table, thread_index());
}

constexpr int kSlotThreads = 1024;

Grid thread_per_slot(const HashTable<Run>& table) {
  return Grid{ceil_div(int64_t{table.slots}, kSlotThreads), kSlotThreads}.dependent();
}

// A prefix sum lets one atomic add reserve the positions of all a block's runs.
__global__ void __launch_bounds__(kSlotThreads)
    place_runs(const HashTable<Run> table, Totals* totals) {
  __shared__ int start;
  wait_for_prior_grid();
  const int cells =
      thread_index() < table.slots ? __popc(table.entries[thread_index()].occupancy) : 0;
  const auto [before, total] = block_exclusive_scan(cells);
  if (threadIdx.x == 0) start = atomicAdd(&totals->cells, total);
  __syncthreads();
  if (cells > 0) table.entries[thread_index()].first_position = start + before;
}

__global__ void list_rows(const __grid_constant__ Geometry geometry, const HashTable<Run> table,
                          int* rows) {
  wait_for_prior_grid();
  if (thread_index() < geometry.rows) list_input(geometry, table, rows, thread_index());
}

__global__ void look_up_lines(const __grid_constant__ Geometry geometry, const HashTable<Run> table,
                              const int* rows, const Map map) {
  wait_and_hold_next_grid();
  const auto [row, line] = own_line(geometry);
  if (row < geometry.rows) look_up_inputs(geometry, table, rows, map, row, line);
}

__global__ void insert_lines(const __grid_constant__ Geometry geometry,
                             const HashTable<Run> table) {
  const auto [row, line] = own_line(geometry);
  if (row < geometry.rows) insert_outputs(geometry, table, row, line);
}

// Lists the runs, with room reserved in the same way.
__global__ void __launch_bounds__(kSlotThreads)
    collect_runs(const Outputs outputs, Totals* totals) {
  const HashTable<Run>& table = outputs.table;
  __shared__ int start;
  wait_for_prior_grid();
  const Run run = thread_index() < table.slots ? table.entries[thread_index()] : Run{};
  // One scan serves both counts: a block has at most 2^10 runs and 2^15 cells.
  constexpr int kRunBits = 11;
  constexpr int kRunMask = (1 << kRunBits) - 1;
  const auto [before, total] =
      block_exclusive_scan(__popc(run.occupancy) << kRunBits | (run.key != 0));
  if (threadIdx.x == 0) {
    start = atomicAdd(&totals->runs, total & kRunMask);
    atomicAdd(&totals->cells, total >> kRunBits);
  }
  __syncthreads();
  if (run.key == 0) return;
  outputs.keys[start + (before & kRunMask)] = run.key;
  outputs.slots[start + (before & kRunMask)] = thread_index();
}

struct CountCells {
  const Run* runs;
  __host__ __device__ int operator()(uint32_t slot) const {
    return count_bits(runs[slot].occupancy);
  }
};

constexpr int kThreadsPerRun = 4;  // Each takes every fourth cell.

__global__ void number_runs(const __grid_constant__ Geometry geometry, const Outputs outputs,
                            const uint32_t* slots, const int* first_rows, int64_t* coords) {
  wait_and_hold_next_grid();
  const int64_t run = thread_index() / kThreadsPerRun;
  if (run >= outputs.runs) return;
  const uint32_t cells = 0x11111111U << threadIdx.x % kThreadsPerRun;
  number_outputs(geometry, outputs.table.entries[slots[run]], first_rows[run], cells, coords);
}

__global__ void connect_lines(const __grid_constant__ Geometry geometry, const HashTable<Run> table,
                              const Map map) {
  wait_and_hold_next_grid();
  const auto [row, line] = own_line(geometry);
  if (row < geometry.rows) connect(geometry, table, map, row, line);
}

// Lists each cell's later rows in whatever order the atomics land. `links` starts as -1: a first
// row's link is the head of its list, and the entry after the last row's marks any duplicate.
__global__ void chain_duplicates(const Map map, int rows, int volume, int* links) {
  wait_and_hold_next_grid();
  if (thread_index() >= rows) return;
  const int row = static_cast<int>(thread_index());
  const int first = map.duplicates.first[row] = first_of_cell(map, volume, row);
  if (first == row) return;
  links[row] = atomicExch(links + first, row);
  links[rows] = 0;
}

// Each row walks its cell's list to find its successor, so that sums over a cell have one order.
__global__ void order_duplicates(const DuplicateLists<int> duplicates, int rows, const int* links) {
  wait_for_prior_grid();
  if (thread_index() >= rows) return;
  const int row = static_cast<int>(thread_index());
  if (row == 0) *duplicates.any = links[rows] == 0;
  unsigned next = UINT32_MAX;
  for (int other = links[duplicates.first[row]]; other >= 0; other = links[other]) {
    if (other > row) next = min(next, other);
  }
  duplicates.next[row] = static_cast<int>(next);
}

void list_duplicates(const Cuda& cuda, const Geometry& geometry, const Map& map, int* links) {
  const Grid grid = thread_per_item(geometry.rows).dependent();
  launch(cuda, chain_duplicates, grid, map, geometry.rows, geometry.volume, links);
  launch(cuda, order_duplicates, grid, map.duplicates, geometry.rows, links);
}

}  // namespace

void map_submanifold(const Cuda& cuda, const Geometry& geometry, const Map& map) {
  const HashTable<Run> table = empty_table(cuda, HashTable<Run>::slots_for(geometry.rows));
  int* rows = take_filled<int>(cuda, 2 * int64_t{geometry.rows} + 1, -1);
  int* links = rows + geometry.rows;
  launch(cuda, insert_rows, thread_per_item(geometry.rows), geometry, table);
  launch(cuda, place_runs, thread_per_slot(table), table, totals_of(table));
  launch(cuda, list_rows, thread_per_item(geometry.rows).dependent(), geometry, table, rows);
  launch(cuda, look_up_lines, thread_per_line(geometry).dependent(), geometry, table, rows, map);
  list_duplicates(cuda, geometry, map, links);
}

Outputs find_outputs(const Cuda& cuda, const Geometry& geometry) {
  const HashTable<Run> table = empty_table(cuda, output_slots(geometry));
  Totals* totals = totals_of(table);
  const Outputs outputs{table, cuda.scratch.take<uint64_t>(table.slots),
                        cuda.scratch.take<uint32_t>(table.slots), 0, 0};
  launch(cuda, insert_lines, thread_per_line(geometry), geometry, table);
  launch(cuda, collect_runs, thread_per_slot(table), outputs, totals);
  Totals found{};
  check_cuda(cudaMemcpyAsync(&found, totals, sizeof(found), cudaMemcpyDeviceToHost, cuda.stream));
  check_cuda(cudaStreamSynchronize(cuda.stream));
  return {table, outputs.keys, outputs.slots, found.runs, found.cells};
}

void map_strided(const Cuda& cuda, const Geometry& geometry, const Outputs& outputs,
                 int64_t* coords, const Map& map) {
  int64_t grid_runs = geometry.batch * geometry.runs_in_a_line();
  for (int axis = 0; axis < kMaxAxes - 1; ++axis) grid_runs *= geometry.axes[axis].output_size;
  auto* keys = cuda.scratch.take<uint64_t>(outputs.runs);
  auto* slots = cuda.scratch.take<uint32_t>(outputs.runs);
  int* first_rows = cuda.scratch.take<int>(outputs.runs);
  int* links = take_filled<int>(cuda, geometry.rows + 1, -1);
  if (outputs.runs > 0) {
    const size_t entries = size_t(outputs.count) * geometry.volume;
    check_cuda(cudaMemsetAsync(map.inputs, -1, entries * sizeof(int), cuda.stream));
    run_cub(cuda, [&](void* storage, size_t& bytes) {
      return cub::DeviceRadixSort::SortPairs(storage, bytes, outputs.keys, keys, outputs.slots,
                                             slots, outputs.runs, 0, bits_for(grid_runs + 1),
                                             cuda.stream);
    });
    const auto cells = thrust::make_transform_iterator(slots, CountCells{outputs.table.entries});
    run_cub(cuda, [&](void* storage, size_t& bytes) {
      return cub::DeviceScan::ExclusiveSum(storage, bytes, cells, first_rows, outputs.runs,
                                           cuda.stream);
    });
  }
  launch(cuda, number_runs, thread_per_item(int64_t{outputs.runs} * kThreadsPerRun).dependent(),
         geometry, outputs, slots, first_rows, coords);
  launch(cuda, connect_lines, thread_per_line(geometry).dependent(), geometry, outputs.table, map);
  list_duplicates(cuda, geometry, map, links);
}

}  // namespace pointops::sparse
