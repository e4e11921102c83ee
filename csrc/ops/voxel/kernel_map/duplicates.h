// The part of a kernel map that names the rows with the same coordinate.
#pragma once

#include <cstdint>

namespace pointops::sparse {

// The rows that share a cell, as lists in rising order, in one array of `size_for(rows)`.
template <typename Int>
struct DuplicateLists {
  Int* first;  // (rows,): the first row of each row's cell.
  Int* next;   // (rows,): the next one, or -1.
  Int* any;    // Whether any cell has two rows. Only the device knows.

  static int64_t size_for(int64_t rows) { return 2 * rows + 1; }
  static DuplicateLists in(Int* array, int64_t rows) {
    return {array, array + rows, array + 2 * rows};
  }
};

}  // namespace pointops::sparse
