// An array of structures of arrays, (groups, fields, 32): a warp or a vector reads one field of
// consecutive items in one load.
#pragma once

#include "core/portable.h"

namespace pointops {

constexpr int kAosoaWidth = 32;

template <typename R>
struct Aosoa {
  R* values;
  int fields;

  POINTOPS_INLINE R* group(int number) const { return values + number * (fields * kAosoaWidth); }

  POINTOPS_INLINE R& operator()(int item, int field) const {
    R* const first = group(static_cast<unsigned>(item) / kAosoaWidth);
    return first[field * kAosoaWidth + (item & (kAosoaWidth - 1))];
  }
};

}  // namespace pointops
