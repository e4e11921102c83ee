// Reading and checking an index table on the GPU.
#pragma once

#include "core/divider.h"
#include "core/transpose.h"

namespace pointops {

// Finds the rows that slots name, counted over the whole batch.
class RowReader {
 public:
  explicit RowReader(const IndexTable& table)
      : idx_(table.idx),
        rows_per_cloud_(table.rows_per_cloud),
        lowest_(table.lowest_index()),
        cloud_(table.slots_per_cloud) {}

  // Slot -1 gives row -1, as an empty slot does.
  template <int kCount>
  __device__ void read(const int (&slots)[kCount], int (&rows)[kCount]) const {
    idx_.is_int64 ? read_as<int64_t>(slots, rows) : read_as<int32_t>(slots, rows);
  }

 private:
  // A branch between the loads would make each wait for the last, so one assertion covers all.
  template <typename Index, int kCount>
  __device__ void read_as(const int (&slots)[kCount], int (&rows)[kCount]) const {
    Index found[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      found[i] = static_cast<const Index*>(idx_.values)[larger(slots[i], 0)];
    }
    bool in_range = true;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      in_range &= lowest_ <= found[i] && found[i] < rows_per_cloud_;
      const int first_row = cloud_.quotient(larger(slots[i], 0)) * rows_per_cloud_;
      rows[i] = slots[i] < 0 || found[i] < 0 ? -1 : first_row + static_cast<int>(found[i]);
    }
    POINTOPS_DEVICE_ASSERT(in_range, "pointops: idx must lie between -1 and the last row");
  }

  Indices idx_;
  int rows_per_cloud_;
  int lowest_;
  Divider cloud_;
};

}  // namespace pointops
