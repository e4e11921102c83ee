// A stable counting sort of the slots by row. A task owns a chunk of a cloud's slots, and has a
// counter of its own for each of the cloud's rows.

#include <algorithm>
#include <numeric>

#include "core/transpose.h"

namespace pointops {
namespace {

// Enough for the threads, as long as the counters take no more memory than twice the slots.
int chunks_for(const IndexTable& table) {
  constexpr int kFewestSlots = 1 << 14;
  const int64_t most = std::min(int64_t{table.slots_per_cloud} / kFewestSlots,
                                2 * int64_t{table.slots_per_cloud} / (table.rows_per_cloud + 1));
  return static_cast<int>(
      larger<int64_t>(1, smaller<int64_t>(most, thread_count() / table.clouds)));
}

// Calls `body(slot, row, counter)` for each slot that is not empty, in rising order within a chunk.
template <typename Body>
void for_each_slot(const IndexTable& table, int chunks, int* counters, Body body) {
  const int64_t length = table.slots_per_cloud;
  parallel_for(int64_t{table.clouds} * chunks, 4 * length / chunks, [&](int64_t task) {
    const int64_t cloud = task / chunks;
    const int64_t chunk = task % chunks;
    const int64_t first_row = cloud * table.rows_per_cloud;
    const int64_t end = cloud * length + (chunk + 1) * length / chunks;
    const Indices idx = table.idx;
    int* own = counters + chunk * table.rows() + first_row;
    for (int64_t slot = cloud * length + chunk * length / chunks; slot < end; ++slot) {
      if (const int64_t row = idx[slot]; row >= 0) body(slot, first_row + row, own[row]);
    }
  });
}

// Calls `body(begin, end)` for ranges of rows.
template <typename Body>
void for_each_range_of_rows(int64_t rows, int chunks, Body body) {
  constexpr int kRange = 4096;
  parallel_for(ceil_div(rows, kRange), int64_t{kRange} * chunks,
               [&](int64_t range) { body(range * kRange, smaller((range + 1) * kRange, rows)); });
}

}  // namespace

Transposed transpose(Cpu cpu, const IndexTable& table, bool /*is_stable*/) {
  const int64_t rows = table.rows();
  const int chunks = chunks_for(table);
  int* counters = cpu.scratch.take<int>(chunks * rows);  // (chunks, rows)
  int* offsets = cpu.scratch.take<int>(rows + 1);
  int* slots = cpu.scratch.take<int>(table.slots());

  for_each_range_of_rows(chunks * rows, 1, [=](int64_t begin, int64_t end) {
    std::fill(counters + begin, counters + end, 0);
  });
  for_each_slot(table, chunks, counters,
                [](int64_t /*slot*/, int64_t /*row*/, int& count) { ++count; });
  // Each counter becomes the number of its row's slots in earlier chunks.
  int* totals = offsets + 1;
  for_each_range_of_rows(rows, chunks, [=](int64_t begin, int64_t end) {
    std::fill(totals + begin, totals + end, 0);
    for (int* own = counters; own < counters + chunks * rows; own += rows) {
      for (int64_t row = begin; row < end; ++row) {
        const int count = own[row];
        own[row] = totals[row];
        totals[row] += count;
      }
    }
  });
  offsets[0] = 0;
  std::partial_sum(totals, totals + rows, totals);
  for_each_slot(table, chunks, counters, [=](int64_t slot, int64_t row, int& rank) {
    slots[offsets[row] + rank++] = static_cast<int>(slot);
  });
  return {offsets, slots, nullptr, nullptr};
}

}  // namespace pointops
