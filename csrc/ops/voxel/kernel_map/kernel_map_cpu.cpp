// Kernel maps on the CPU. One thread fills a hash table, and all of them look up in it.

#include <algorithm>
#include <memory>
#include <utility>

#include "core/interrupt.h"
#include "ops/voxel/kernel_map/steps.h"

namespace pointops::sparse {
namespace {

HashTable<Run> empty_table(Cpu cpu, uint32_t slots) {
  Run* entries = cpu.scratch.take<Run>(slots);
  std::uninitialized_fill_n(entries, slots, Run{});
  return {entries, slots};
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

template <typename Body>
void for_each_line(const Geometry& geometry, Body body) {
  for_each_item(geometry.rows, 16 * int64_t{geometry.volume}, [&](int row) {
    for (int line = 0; line < geometry.lines; ++line) body(row, line);
  });
}

void list_duplicates(const Geometry& geometry, const Map& map) {
  const DuplicateLists<int>& lists = map.duplicates;
  for_each_item(geometry.rows, geometry.volume, [&](int row) {
    lists.first[row] = first_of_cell(map, geometry.volume, row);
    lists.next[row] = -1;
  });
  *lists.any = 0;
  for (int row = geometry.rows - 1; row >= 0; --row) {
    if (lists.first[row] == row) continue;
    lists.next[row] = std::exchange(lists.next[lists.first[row]], row);
    *lists.any = 1;
  }
}

}  // namespace

void map_submanifold(Cpu cpu, const Geometry& geometry, const Map& map) {
  const auto table = empty_table(cpu, HashTable<Run>::slots_for(geometry.rows));
  for (int row = 0; row < geometry.rows; ++row) insert_input(geometry, table, row);
  for (uint32_t slot = 0, position = 0; slot < table.slots; ++slot) {
    table.entries[slot].first_position = static_cast<int>(position);
    position += count_bits(table.entries[slot].occupancy);
  }
  std::vector<int> rows(geometry.rows, -1);
  for_each_item(geometry.rows, 32, [&](int row) { list_input(geometry, table, rows.data(), row); });
  for_each_line(geometry, [&](int row, int line) {
    look_up_inputs(geometry, table, rows.data(), map, row, line);
  });
  list_duplicates(geometry, map);
}

Outputs find_outputs(Cpu cpu, const Geometry& geometry) {
  const auto table = empty_table(cpu, output_slots(geometry));
  InterruptCounter interrupts;
  for (int row = 0; row < geometry.rows; ++row) {
    interrupts.step();
    for (int line = 0; line < geometry.lines; ++line) insert_outputs(geometry, table, row, line);
  }
  Outputs outputs{table, cpu.scratch.take<uint64_t>(table.slots), nullptr, 0, 0};
  for (uint32_t slot = 0; slot < table.slots; ++slot) {
    const Run& run = table.entries[slot];
    outputs.keys[outputs.runs] = run.key;
    outputs.runs += run.key != 0 ? 1 : 0;
    outputs.count += run.key != 0 ? count_bits(run.occupancy) : 0;
  }
  return outputs;
}

void map_strided(Cpu cpu, const Geometry& geometry, const Outputs& outputs, int64_t* coords,
                 const Map& map) {
  std::sort(outputs.keys, outputs.keys + outputs.runs);
  int* first_rows = cpu.scratch.take<int>(outputs.runs);
  for (int run = 0, row = 0; run < outputs.runs; ++run) {
    first_rows[run] = row;
    row += count_bits(outputs.table.find(outputs.keys[run]).occupancy);
  }
  for_each_item(outputs.runs, 128, [&](int run) {
    number_outputs(geometry, outputs.table.insert(outputs.keys[run]), first_rows[run], UINT32_MAX,
                   coords);
  });
  std::fill_n(map.inputs, int64_t{outputs.count} * geometry.volume, -1);
  for_each_line(geometry,
                [&](int row, int line) { connect(geometry, outputs.table, map, row, line); });
  list_duplicates(geometry, map);
}

}  // namespace pointops::sparse
