// An argmax in one atomic maximum: a 32-bit key holds a quantised score above an index.
#pragma once

#include "core/portable.h"

namespace pointops::auction {

// The higher score wins, then the higher index, so the winner does not depend on who writes first.
// No key is zero, which stands for "no entry".
class ArgmaxKeys {
 public:
  POINTOPS_INLINE explicit ArgmaxKeys(int index_count) : index_bits_(bits_for(index_count)) {}

  // At most 20 bits, so that a float holds every score exactly.
  POINTOPS_INLINE int max_score() const { return (1 << smaller(31 - index_bits_, 20)) - 1; }

  POINTOPS_INLINE uint32_t pack(int score, int index) const {
    return static_cast<uint32_t>(score + 1) << index_bits_ | index;
  }

  POINTOPS_INLINE int score(uint32_t key) const { return static_cast<int>(key >> index_bits_) - 1; }

  POINTOPS_INLINE int index(uint32_t key) const {
    return static_cast<int>(key & ((1U << index_bits_) - 1));
  }

 private:
  int index_bits_;
};

}  // namespace pointops::auction
