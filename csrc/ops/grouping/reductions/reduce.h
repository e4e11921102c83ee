// Sums, means and extremes of groups of rows.
//
// Every reduction first lists its terms group by group: an index is transposed, and offsets or a
// table of neighbours are in that order already. One segmented reduction then serves them all.
#pragma once

#include "ops/grouping/grouping.h"

#define POINTOPS_FOR_EACH_REDUCED_TYPE(macro) POINTOPS_FOR_EACH_FEATURE_TYPE(macro) macro(int64_t)

namespace pointops::grouping {

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin };

POINTOPS_INLINE bool is_extreme(Reduction reduction) { return reduction >= Reduction::kMax; }

// Whether `index` lies in [0, count).
POINTOPS_INLINE bool is_below(int index, int count) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(count);
}

// The type in which terms of type F are combined.
template <typename F>
using Wide = std::conditional_t<std::is_integral_v<F>, F, Accumulator<F>>;

// Integers wrap around, as PyTorch's do.
template <typename A>
POINTOPS_INLINE A plus(A a, A b) {
  if constexpr (std::is_integral_v<A>) {
    return static_cast<A>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  } else {
    return a + b;
  }
}

// Reverses the order of values for a minimum, so that the kernels need only find maxima. Applying
// it twice restores a value.
template <typename A>
struct Mirror {
  A factor;

  explicit Mirror(Reduction reduction)
      : factor(reduction == Reduction::kMin ? -1
               : std::is_integral_v<A>      ? 0
                                            : 1) {}

  POINTOPS_INLINE A operator()(A value) const {
    if constexpr (std::is_integral_v<A>) {
      return value ^ factor;
    } else {
      return value * factor;
    }
  }
};

// Whether `a` is greater than `b`, where NaN is greater than any number.
template <typename A>
POINTOPS_INLINE bool exceeds(A a, A b) {
  return !(a <= b) & (b == b);  // NOLINT(misc-redundant-expression)
}

// The terms, listed group by group. A slot is a term's number in the caller's own order, and
// each group's slots rise.
struct Groups {
  int count;
  int positions;
  const int* offsets;  // (count + 1,): group g has the positions from offsets[g] to offsets[g + 1].
  const int* slots;    // (positions,), or null if each is its position. -1 is no term.
  const int* group_at;  // (positions,): outside [0, count) for none. Only CUDA reads it.
};

template <typename Backend>
Groups groups_by_row(const Backend& backend, const IndexTable& table) {
  const Transposed transposed = transpose(backend, table, /*is_stable=*/true);
  return {table.rows(), table.slots(), transposed.offsets, transposed.slots, transposed.rows};
}

// Runs of rows.
struct Segments {
  Indices offsets;  // (count + 1,)
  int count;
  int total;
  bool covers_all;  // Whether the offsets must start at 0 and end at `total`.
  int* index;       // (total,): gets each row's segment, or -1.
};

Groups groups_by_segment(Cpu cpu, const Segments& segments);
Groups groups_by_segment(const Cuda& cuda, const Segments& segments);

// Where each slot finds its term.
template <typename F>
struct Terms {
  const F* values;  // (rows, channels)
  int channels;
  const int* rows = nullptr;  // (slots,), or null if each is its slot.

  POINTOPS_INLINE int row_of(int slot) const { return rows == nullptr ? slot : rows[slot]; }
};

// An empty group gives 0. `record` is what the backward pass needs:
// - of a mean, the number of terms, (groups,);
// - of an extreme, the lowest slot that has it or -1, (groups, channels). This one may be null.
template <typename F>
struct Reduced {
  Reduction reduction;
  F* values;  // (groups, channels)
  int* record = nullptr;
};

template <typename F>
void reduce(Cpu cpu, const Groups& groups, const Terms<F>& terms, const Reduced<F>& reduced);
template <typename F>
void reduce(const Cuda& cuda, const Groups& groups, const Terms<F>& terms,
            const Reduced<F>& reduced);

// `reduce`, where a group is the rows of `features` that one query names.
template <typename F>
void reduce_neighbors(Cpu cpu, const Layout& layout, const F* features, const Reduced<F>& reduced);
template <typename F>
void reduce_neighbors(const Cuda& cuda, const Layout& layout, const F* features,
                      const Reduced<F>& reduced);

// The gradient of a reduction in which each row is a term of at most one group.
template <typename F>
struct Spread {
  Reduction reduction;
  int total;
  int groups;
  int channels;
  Indices index;  // (total,): outside [0, groups) for none.
  const int* record;
  const F* grad;     // (groups, channels)
  F* grad_features;  // (total, channels)
};

template <typename F>
void spread(Cpu cpu, const Spread<F>& job);
template <typename F>
void spread(const Cuda& cuda, const Spread<F>& job);

// The gradient of an extreme over neighbours. One row may win for many queries.
template <typename F>
struct AddToWinners {
  const int* winners;             // (queries, channels)
  const F* grad;                  // (queries, channels)
  Accumulator<F>* grad_features;  // (rows, channels)
  bool is_deterministic;          // The CPU always is.
};

template <typename F>
void add_to_winners(Cpu cpu, const Layout& layout, const AddToWinners<F>& job);
template <typename F>
void add_to_winners(const Cuda& cuda, const Layout& layout, const AddToWinners<F>& job);

}  // namespace pointops::grouping
