// Kernel maps on the CPU. One thread fills the table of runs, and all of them look up in it.

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/interrupt.h"
#include "ops/voxel/kernel_map/steps.h"

namespace pointops::sparse {
namespace {

RunTable empty_runs(Cpu cpu, const Geometry& geometry, int64_t expected) {
  const RunTable table(cpu.scratch, geometry, expected, 0);
  std::memset(table.memory(), 0, table.bytes());
  return table;
}

// Calls `body(item)` on all threads. `cost` is an item's.
template <typename Body>
void for_each_item(int count, int64_t cost, Body body) {
  constexpr int kItems = 256;
  parallel_for(ceil_div(count, kItems), kItems * cost, [&](int64_t task) {
    const int begin = static_cast<int>(task) * kItems;
    for (int item = begin; item < std::min(begin + kItems, count); ++item) body(item);
  });
}

// `first_of(row)` is the first row of its cell.
template <typename FirstOf>
void list_duplicates(const DuplicateLists<int>& lists, int rows, FirstOf first_of) {
  for_each_item(rows, 16, [&](int row) {
    lists.first[row] = first_of(row);
    lists.next[row] = -1;
  });
  *lists.any = 0;
  for (int row = rows - 1; row >= 0; --row) {
    if (lists.first[row] == row) continue;
    lists.next[row] = std::exchange(lists.next[lists.first[row]], row);
    *lists.any = 1;
  }
}

}  // namespace

void map_submanifold(Cpu cpu, const Geometry& geometry, const Map& map) {
  const RunTable table = empty_runs(cpu, geometry, geometry.rows);
  int* packed = cpu.scratch.take<int>(geometry.rows);
  const auto cells = voxel::index_serially(
      geometry.rows, packed, [&](int row) { return insert_input(geometry, table, row); });
  for_each_item(geometry.rows, 16 * int64_t{geometry.volume}, [&](int row) {
    int* entry = map.inputs + int64_t{row} * geometry.volume;
    look_up(geometry, table, row, [&](int64_t /*line*/, const Taps& taps, const Positions& found) {
      for (int i = 0; i < taps.count; ++i) *entry++ = found[i] < 0 ? -1 : packed[found[i]];
    });
    map.inputs[row * geometry.volume + geometry.volume / 2] = row;
  });
  list_duplicates(map.duplicates, geometry.rows,
                  [&](int row) { return packed[cells[row].run->position_of(cells[row].cell)]; });
}

Outputs find_outputs(Cpu cpu, const Geometry& geometry) {
  const RunTable table = empty_runs(cpu, geometry, expected_runs(geometry));
  InterruptCounter interrupts;
  for (int row = 0; row < geometry.rows; ++row) {
    interrupts.step();
    insert_outputs(geometry, table, row);
  }
  Outputs outputs{table, cpu.scratch.take<uint64_t>(table.slots()), nullptr, 0, 0};
  for (int64_t slot = 0; slot < table.slots(); ++slot) {
    const uint32_t occupancy = table.run_in(slot).occupancy;
    if (occupancy == 0) continue;
    outputs.keys[outputs.runs++] = table.key_in(slot);
    outputs.count += count_bits(occupancy);
  }
  return outputs;
}

void map_strided(Cpu /*cpu*/, const Geometry& geometry, const Outputs& outputs,
                 const OutputCoords& coords, const Map& map) {
  if (!outputs.table.is_direct()) std::sort(outputs.keys, outputs.keys + outputs.runs);
  for (int run = 0, row = 0; run < outputs.runs; ++run) {
    Run& found = outputs.table.insert(outputs.keys[run]);
    found.first_position = row;
    row += count_bits(found.occupancy);
  }
  for_each_item(outputs.runs, 128, [&](int run) {
    const uint64_t key = outputs.keys[run];
    const uint64_t line = (key - 1) / geometry.runs_in_a_line();
    const uint64_t first =
        line * geometry.last().output_size + (key - 1) % geometry.runs_in_a_line() * Run::kCells;
    for (auto [cells, output] = outputs.table.insert(key); cells != 0; cells &= cells - 1) {
      write_coords(geometry, coords, output++, first + lowest_bit(cells));
    }
  });
  std::fill_n(map.inputs, int64_t{outputs.count} * geometry.volume, -1);
  for_each_item(geometry.rows, 16 * int64_t{geometry.volume}, [&](int row) {
    int* entry = map.outputs + int64_t{row} * geometry.volume;
    connect(geometry, outputs.table, map, row,
            [&](int64_t /*line*/, const Taps& taps, const Positions& found) {
              for (int i = 0; i < taps.count; ++i) *entry++ = found[i];
            });
  });
  list_duplicates(map.duplicates, geometry.rows, [&](int row) { return first_of_cell(map, row); });
}

}  // namespace pointops::sparse
