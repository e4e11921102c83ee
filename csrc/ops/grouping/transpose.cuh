// The indices turned around: for each row of features, the slots that name it.
#pragma once

#include "ops/grouping/grouping.h"

namespace pointops::grouping {

// In compressed sparse row (CSR) form, in the backend's scratch memory. Empty slots are left out.
struct Transposed {
  const int* offsets;  // (rows + 1,): row r has the positions from offsets[r] to offsets[r + 1].
  const int* slots;    // The slot at each position.
  const int* row_of_slot;  // (slots,): `rows` for an empty slot.
};

// With `is_stable`, each row lists its slots in rising order. Otherwise the order varies from run
// to run.
Transposed transpose(const Cuda& cuda, const Layout& layout, bool is_stable);

}  // namespace pointops::grouping
