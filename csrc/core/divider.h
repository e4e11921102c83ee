// Division by a number that is fixed for a whole kernel.
#pragma once

#include "core/portable.h"

namespace pointops {

// Divides by a multiplication and a shift (Granlund and Montgomery, 1994). The rounded-up inverse
// has enough bits to be exact for every int that is not negative.
class Divider {
 public:
  explicit Divider(int divisor)
      : shift_(31 + bits_for(divisor)), inverse_(ceil_div(int64_t{1} << shift_, divisor)) {}

  POINTOPS_INLINE int quotient(int value) const {
    return static_cast<int>(uint64_t{inverse_} * static_cast<uint32_t>(value) >> shift_);
  }

 private:
  int shift_;
  uint32_t inverse_;
};

}  // namespace pointops
