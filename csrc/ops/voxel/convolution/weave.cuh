// The order in which the tensor cores' kernels read a share's pairs.
//
// All shares run at once. If each read its own stretch of an offset's list, they would be at
// different rows, and every row would come from device memory once for each offset. So the shares
// of an offset take its granules in turn. All then sweep the rows together, and meet them in the L2
// cache.
#pragma once

#include "ops/voxel/convolution/convolution.h"

namespace pointops::sparse {

class Weave {
 public:
  static constexpr int kGranule = Shares::kGranule;

  // For one of the parts that `Shares::for_each_part` visits.
  __device__ Weave(const Shares& shares, int share, int slot)
      : size_(shares.size() / kGranule),
        start_(share * size_),
        first_(ceil_div(shares.starts[slot - share], kGranule)),
        last_(shares.starts[slot - share + 1] / kGranule),
        first_turn_(first_ % size_),
        last_turn_(last_ % size_),
        earlier_(share - first_ / size_),
        per_turn_(last_ / size_ - first_ / size_) {}

  // The pair that stands in for one of the share's. Granules that two offsets share stay in place.
  __device__ int operator()(int pair) const {
    const int granule = unsigned(pair) / kGranule;
    if (granule < first_ || granule >= last_) return pair;
    // The offset's granules are ranked by their turn, which is their place in a share, and then by
    // share.
    const int turn = granule - start_;
    const int earlier_turns =
        per_turn_ * turn + smaller(last_turn_, turn) - smaller(first_turn_, turn);
    const int rank = earlier_turns + earlier_ - (turn < first_turn_ ? 1 : 0);
    return (first_ + rank) * kGranule + unsigned(pair) % kGranule;
  }

 private:
  const int size_, start_;            // The share's length and start, in granules.
  const int first_, last_;            // The range of the offset's whole granules.
  const int first_turn_, last_turn_;  // The turns of those two.
  const int earlier_;                 // The offset's shares before this one.
  const int per_turn_;                // The offset's shares before its last.
};

}  // namespace pointops::sparse
