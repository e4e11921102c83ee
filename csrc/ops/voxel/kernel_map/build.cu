// Kernel maps on CUDA. A thread owns a row or a run. Slots of the hash tables depend on timing, but
// the maps do not.

#include <cub/device/device_radix_sort.cuh>

#include "core/cub.cuh"
#include "ops/voxel/kernel_map/duplicates.cuh"
#include "ops/voxel/kernel_map/table_writer.cuh"
#include "ops/voxel/runs.cuh"

namespace pointops::sparse {
namespace {

// A direct table of this many runs is cleared and scanned in a few microseconds.
constexpr int64_t kSmallGrid = 1 << 20;

__global__ void __launch_bounds__(kResidentThreads, 1)
    index_inputs(const __grid_constant__ Geometry geometry, const RunTable table,
                 const voxel::Indexing indexing, const DuplicateLists<int> lists, int* links) {
  if (thread_index() == 0) {
    *lists.any = 0;
    indexing.packed[-1] = -1;  // An empty cell has position -1, and lookups read this for it.
  }
  indexing.build([&](int row) { return insert_input(geometry, table, row); },
                 [&] { *lists.any = 1; });
  list_duplicates(lists, geometry.rows, links, [&](int row) { return *indexing.entry_of(row); });
}

// Lookups wait on memory, so more resident warps are worth a few spilled registers.
#if __CUDA_ARCH__ >= 800
constexpr int kLookUpBlocks = 1536 / TableWriter::kThreads;
#else
constexpr int kLookUpBlocks = 1024 / TableWriter::kThreads;
#endif

__global__ void __launch_bounds__(TableWriter::kThreads, kLookUpBlocks)
    look_up_inputs(const __grid_constant__ Geometry geometry, const RunTable table,
                   const int* packed, const Map map) {
  wait_and_hold_next_grid();
  TableWriter writer(geometry, map.inputs);
  if (writer.is_idle()) return;
  const int row = writer.row();
  look_up(geometry, table, row, [&](int64_t /*line*/, const Taps& taps, const Positions& found) {
    writer.append(taps.count, found, [&](int position) { return packed[position]; });
  });
  if (*map.duplicates.any != 0) map.inputs[row * geometry.volume + geometry.volume / 2] = row;
}

struct Totals {
  int runs, cells;
};

// Finds the cells that the inputs reach. A direct table has them in order, so it numbers them too.
// Of a hash table it lists the keys, which must first be sorted.
__global__ void __launch_bounds__(kResidentThreads, 1)
    find_runs(const __grid_constant__ Geometry geometry, const Outputs outputs, Totals* totals,
              int* block_sums) {
  const RunTable& table = outputs.table;
  if (thread_index() == 0) *totals = {};
  fill_words(table.memory(), table.bytes() / sizeof(int), 0);
  sync_grid();
  for_each_own(geometry.rows, [&](int row) { insert_outputs(geometry, table, row); });
  sync_grid();
  const auto cells_in = [&](int64_t slot) { return __popc(table.run_in(slot).occupancy); };
  const bool is_last = thread_index() == grid_threads() - 1;
  if (table.is_direct()) {
    const int cells =
        grid_scan(table.slots(), block_sums, cells_in, [&](int64_t slot, int count, int before) {
          if (count > 0) table.run_in(slot).first_position = before;
        });
    if (is_last) totals->cells = cells;
    return;
  }
  int cells = 0;
  const int runs = grid_scan(
      table.slots(), block_sums, [&](int64_t slot) { return cells_in(slot) > 0; },
      [&](int64_t slot, bool is_occupied, int run) {
        if (!is_occupied) return;
        outputs.keys[run] = table.key_in(slot);
        outputs.slots[run] = slot;
        cells += cells_in(slot);
      });
  cells = block_sum(cells);
  if (threadIdx.x == 0) atomicAdd(&totals->cells, cells);
  if (is_last) totals->runs = runs;
}

// Numbers the cells of a hash table, in the order of its sorted keys.
__global__ void __launch_bounds__(kResidentThreads, 1)
    number_runs(const RunTable table, const uint32_t* slots, int runs, int* block_sums) {
  grid_scan(
      runs, block_sums, [&](int64_t run) { return __popc(table.run_in(slots[run]).occupancy); },
      [&](int64_t run, int /*count*/, int before) {
        table.run_in(slots[run]).first_position = before;
      });
}

void number_in_order(const Cuda& cuda, const Geometry& geometry, const Outputs& outputs) {
  auto* keys = cuda.scratch.take<uint64_t>(outputs.runs);
  auto* slots = cuda.scratch.take<uint32_t>(outputs.runs);
  run_cub(cuda, [&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, outputs.keys, keys, outputs.slots, slots,
                                           outputs.runs, 0, bits_for(geometry.grid_runs() + 1),
                                           cuda.stream);
  });
  const Grid grid = resident_grid(cuda, outputs.runs);
  launch(cuda, number_runs, grid, outputs.table, slots, outputs.runs,
         cuda.scratch.take<int>(grid.blocks));
}

// `cells` gets each output's cell, as `write_coords` counts them.
__global__ void __launch_bounds__(TableWriter::kThreads, kLookUpBlocks)
    connect_rows(const __grid_constant__ Geometry geometry, const RunTable table, const Map map,
                 int64_t* cells) {
  wait_and_hold_next_grid();
  if (thread_index() == 0) *map.duplicates.any = 0;
  TableWriter writer(geometry, map.outputs);
  if (writer.is_idle()) return;
  connect(geometry, table, map, writer.row(),
          [&](int64_t line, const Taps& taps, const Positions& outputs) {
#pragma unroll
            for (int i = 0; i < Taps::kMost; ++i) {
              if (outputs[i] < 0) continue;
              cells[outputs[i]] = line * geometry.last().output_size + taps.cells[i];
            }
            writer.append(taps.count, outputs, [](int output) { return output; });
          });
}

__global__ void __launch_bounds__(kResidentThreads, 1)
    finish_map(const __grid_constant__ Geometry geometry, const Map map, const int64_t* cells,
               int outputs, const OutputCoords coords, int* links) {
  for_each_own(geometry.rows, [&](int row) {
    if (first_of_cell(map, row) != row) *map.duplicates.any = 1;
  });
  for_each_own(outputs, [&](int output) { write_coords(geometry, coords, output, cells[output]); });
  list_duplicates(map.duplicates, geometry.rows, links,
                  [&](int row) { return first_of_cell(map, row); });
}

}  // namespace

void map_submanifold(const Cuda& cuda, const Geometry& geometry, const Map& map) {
  // A warp waits for its longest probe, so the table gets half as much room again.
  const int64_t room = smaller<int64_t>(int64_t{geometry.rows} * 3 / 2, INT32_MAX - 2);
  const RunTable table(cuda.scratch, geometry, room, kSmallGrid);
  constexpr int kMargin = 4;  // For the entry before the first, with the alignment kept.
  int* packed = cuda.scratch.take<int>(kMargin + 2 * int64_t{geometry.rows}) + kMargin;
  const voxel::Indexing indexing(cuda, geometry.rows, table.memory(), table.bytes(), packed);
  launch(cuda, index_inputs, indexing.grid(cuda), geometry, table, indexing, map.duplicates,
         packed + geometry.rows);
  launch(cuda, look_up_inputs, TableWriter::grid(geometry), geometry, table, packed, map);
}

Outputs find_outputs(const Cuda& cuda, const Geometry& geometry) {
  const RunTable table(cuda.scratch, geometry, expected_runs(geometry), kSmallGrid);
  Outputs outputs{table, nullptr, nullptr, 0, 0};
  if (!table.is_direct()) {
    outputs.keys = cuda.scratch.take<uint64_t>(table.slots());
    outputs.slots = cuda.scratch.take<uint32_t>(table.slots());
  }
  const Grid grid = resident_grid(cuda, larger<int64_t>(geometry.rows, table.slots() / 4));
  Totals* totals = cuda.scratch.take<Totals>(1);
  launch(cuda, find_runs, grid, geometry, outputs, totals, cuda.scratch.take<int>(grid.blocks));
  Totals found{};
  check_cuda(cudaMemcpyAsync(&found, totals, sizeof(found), cudaMemcpyDeviceToHost, cuda.stream));
  check_cuda(cudaStreamSynchronize(cuda.stream));
  return {table, outputs.keys, outputs.slots, found.runs, found.cells};
}

void map_strided(const Cuda& cuda, const Geometry& geometry, const Outputs& outputs,
                 const OutputCoords& coords, const Map& map) {
  if (outputs.runs > 0) number_in_order(cuda, geometry, outputs);
  const size_t entries = size_t(outputs.count) * geometry.volume;
  check_cuda(cudaMemsetAsync(map.inputs, -1, entries * sizeof(int), cuda.stream));
  auto* cells = cuda.scratch.take<int64_t>(outputs.count);
  launch(cuda, connect_rows, TableWriter::grid(geometry), geometry, outputs.table, map, cells);
  launch(cuda, finish_map, resident_grid(cuda, larger(geometry.rows, outputs.count)), geometry, map,
         cells, outputs.count, coords, cuda.scratch.take<int>(geometry.rows));
}

}  // namespace pointops::sparse
