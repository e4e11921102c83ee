// Lists the rows that share a cell, within a cooperative kernel. The lists are in rising order, so
// that sums over a cell repeat.
#pragma once

#include "core/resident_grid.cuh"
#include "ops/voxel/kernel_map/duplicates.h"

namespace pointops::sparse {

// Finds each row's successor in time that does not depend on how many rows share a cell. Cells are
// split by the bits of their rows, from the highest. A part's leader is its lowest row, and the
// lowest row of each upper half follows every row of the lower half until a nearer one does.
__device__ inline void order_by_halving(const DuplicateLists<int>& lists, int rows, int* leaders) {
  auto* next = reinterpret_cast<unsigned*>(lists.next);
  for_each_own(rows, [&](int row) {
    leaders[row] = lists.first[row];
    next[row] = UINT32_MAX;
  });
  for (int bit = ceil_log2(rows) - 1; bit >= 0; --bit) {
    sync_grid();
    for_each_own(rows, [&](int row) {
      if ((row ^ leaders[row]) >> bit != 0) atomicMin(next + leaders[row], row);
    });
    sync_grid();
    for_each_own(rows, [&](int row) {
      const int leader = leaders[row];
      if ((row ^ leader) >> bit != 0) {
        leaders[row] = static_cast<int>(next[leader]);
      } else if (row != leader) {
        next[row] = min(next[row], next[leader]);
      }
    });
  }
}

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
  // Each row walks the chain to find its successor, unless a chain is too long for that.
  constexpr int kLongestWalk = 128;
  constexpr int kTooLong = 2;
  for_each_own(rows, [&](int row) {
    unsigned next = UINT32_MAX;
    int other = links[lists.first[row]];
    for (int step = 0; other >= 0 && step < kLongestWalk; ++step, other = links[other]) {
      if (other > row) next = min(next, other);
    }
    lists.next[row] = static_cast<int>(next);
    if (other >= 0) *lists.any = kTooLong;
  });
  sync_grid();
  if (*lists.any != kTooLong) return;
  order_by_halving(lists, rows, links);
  if (thread_index() == 0) *lists.any = 1;
}

}  // namespace pointops::sparse
