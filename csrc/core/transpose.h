// A table of indices, and its transpose: for each row of a matrix, the slots that name it.
#pragma once

#include "core/backend.h"
#include "core/features.h"

namespace pointops {

// Each slot names a row of its own cloud. A flat table is one cloud. It has at least one slot.
struct IndexTable {
  Indices idx;  // (slots,): a row within the slot's cloud, or -1 for an empty slot.
  int clouds;
  int rows_per_cloud;
  int slots_per_cloud;
  bool allows_empty_slots = true;

  POINTOPS_INLINE int rows() const { return clouds * rows_per_cloud; }
  POINTOPS_INLINE int slots() const { return clouds * slots_per_cloud; }
  POINTOPS_INLINE int lowest_index() const { return allows_empty_slots ? -1 : 0; }
};

// In compressed sparse row (CSR) form, in the backend's scratch memory. Rows and slots count over
// all clouds, and empty slots are left out.
struct Transposed {
  const int* offsets;  // (rows + 1,): row r has the positions from offsets[r] to offsets[r + 1].
  const int* slots;    // The slot at each position.

  // Only on CUDA. Both are (slots,), and hold `IndexTable::rows()` for an empty slot.
  const int* rows;  // The row at each position, with the empty slots last. Only if stable.
  const int* row_of_slot;
};

// With `is_stable`, each row lists its slots in rising order. Otherwise CUDA's order varies from
// run to run.
Transposed transpose(Cpu cpu, const IndexTable& table, bool is_stable);
Transposed transpose(const Cuda& cuda, const IndexTable& table, bool is_stable);

}  // namespace pointops
