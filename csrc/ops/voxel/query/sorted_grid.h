// The sparse index with its runs sorted into scan order, for windows that hold more runs than the
// hash table has slots. A query then filters the runs between its window's first and last rows, so
// its time is bounded by the number of points.
#pragma once

#include "core/binary_search.h"
#include "ops/voxel/query/voxel.h"

namespace pointops::voxel {

struct SortedGrid {
  SparseGrid table;  // Only its `runs` are sorted, so it can no longer `find`.
  GridShape shape;
  const int64_t* ranks;  // Of each run among all the grid's, in scan order. -1 for an empty slot.

  // The slots [begin, end).
  struct Span {
    int64_t begin, end;
  };

  POINTOPS_INLINE Span span_of(const Window& window) const {
    if (window.empty()) return {0, 0};
    const int64_t first_row = (window.batch * shape.z + window.z.first) * shape.y + window.y.first;
    const int64_t end_row = first_row + (window.z.count - 1) * shape.y + window.y.count;
    return {first_slot_of(first_row), first_slot_of(end_row)};
  }

  // The window's points in one slot of its span.
  POINTOPS_INLINE Segment segment(int64_t slot, const Window& window) const {
    const int64_t row = ranks[slot] / table.runs_along_x();
    const int64_t y = row % shape.y - window.y.first;
    const int64_t from = window.x.first - (ranks[slot] - row * table.runs_along_x()) * kRunCells;
    const int64_t to = from + (window.x.count - 1);
    if (y < 0 || y >= window.y.count || from >= kRunCells || to < 0) return {0, 0};
    return Segment::of(table.runs.entries[slot].run,
                       CellMask::between(static_cast<int>(larger<int64_t>(from, 0)),
                                         static_cast<int>(smaller<int64_t>(to, kRunCells - 1))));
  }

 private:
  // The first slot in this row or a later one.
  POINTOPS_INLINE int64_t first_slot_of(int64_t row) const {
    const int64_t rank = row * table.runs_along_x();
    return partition_point<int64_t>(0, table.runs.slots,
                                    [&](int64_t i) { return ranks[i] < rank; });
  }
};

}  // namespace pointops::voxel
