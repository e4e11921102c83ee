// Binary search over a range of integers, for host and device code.
#pragma once

#include "core/portable.h"

namespace pointops {

// The first i in [begin, end) for which `is_before(i)` is false, or `end` if there is none. As for
// std::partition_point, `is_before` must be true up to some i and false from there on.
template <typename Int, typename Predicate>
POINTOPS_INLINE Int partition_point(Int begin, Int end, Predicate is_before) {
  while (begin < end) {
    const Int middle = begin + ((end - begin) >> 1);
    if (is_before(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

}  // namespace pointops
