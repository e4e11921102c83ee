// A stable counting sort of the slots by row. A task owns a cloud.

#include <algorithm>
#include <numeric>

#include "core/transpose.h"

namespace pointops {
namespace {

// Calls `body(slot, row)` for each slot that is not empty, in rising order within a cloud.
template <typename Body>
void for_each_slot(const IndexTable& table, Body body) {
  parallel_for(table.clouds, table.slots_per_cloud, [&](int64_t cloud) {
    const Indices idx = table.idx;
    const int64_t first_row = cloud * table.rows_per_cloud;
    const auto begin = static_cast<int>(cloud * table.slots_per_cloud);
    for (int slot = begin, end = begin + table.slots_per_cloud; slot < end; ++slot) {
      if (const int64_t row = idx[slot]; row >= 0) body(slot, first_row + row);
    }
  });
}

}  // namespace

Transposed transpose(Cpu cpu, const IndexTable& table, bool /*is_stable*/) {
  // Counts go two places up, so that after the scan offsets[r + 1] is where row r begins. Placing
  // the row's slots then moves it on to where row r + 1 does.
  const int size = table.rows() + 2;
  int* offsets = cpu.scratch.take<int>(size);
  int* slots = cpu.scratch.take<int>(table.slots());
  std::fill_n(offsets, size, 0);
  for_each_slot(table, [=](int /*slot*/, int64_t row) { ++offsets[row + 2]; });
  std::partial_sum(offsets, offsets + size, offsets);
  for_each_slot(table, [=](int slot, int64_t row) { slots[offsets[row + 1]++] = slot; });
  return {offsets, slots, nullptr, nullptr};
}

}  // namespace pointops
