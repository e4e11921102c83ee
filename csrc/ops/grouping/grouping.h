// Gathering rows of features by index, with or without a weighted sum, and the gradients of both.
//
// Each query has a few slots, and each slot names a row of features, or none. In matrix terms the
// indices and weights are a sparse matrix W with a row for each query: `interpolate` is W times the
// features, `add_to_rows` is its transpose times the gradient, and `dot_products` is the gradient
// of W. `gather` is the case of one slot for each query and no weights.
#pragma once

#include "core/transpose.h"

namespace pointops::grouping {

// Flat features count as one cloud. No size is zero, except perhaps `rows_per_cloud`.
struct Layout : IndexTable {
  int slots_per_query;
  int channels;

  POINTOPS_INLINE int queries() const { return slots() / slots_per_query; }
};

// A tensor whose rows are a multiple of this many bytes must also start at such a multiple.
constexpr int kAlignment = 16;

// `gather` only copies, so its F is the unsigned integer of an element's size.
#define POINTOPS_FOR_EACH_ELEMENT_SIZE(macro) \
  macro(uint8_t) macro(uint16_t) macro(uint32_t) macro(uint64_t)

template <typename F>
struct Gather {
  const F* features;  // (rows, channels)
  F* grouped;         // (slots, channels)
};

template <typename F>
struct Interpolate {
  const F* features;             // (rows, channels)
  const Accumulator<F>* weight;  // (slots,)
  F* interpolated;               // (queries, channels)
};

template <typename F>
struct AddToRows {
  const F* grad;                 // (queries, channels)
  const Accumulator<F>* weight;  // (slots,), or null for ones.
  F* grad_features;              // (rows, channels)
  bool is_deterministic;         // The CPU always is.
};

template <typename F>
struct DotProducts {
  const F* grad;                // (queries, channels)
  const F* features;            // (rows, channels)
  Accumulator<F>* grad_weight;  // (slots,)
};

// A long float32 sum loses its low terms, so it moves into a float64 total after this many.
constexpr int kTermsPerPartialSum = 256;

template <typename F>
void gather(Cpu cpu, const Layout& layout, const Gather<F>& job);
template <typename F>
void gather(const Cuda& cuda, const Layout& layout, const Gather<F>& job);

template <typename F>
void interpolate(Cpu cpu, const Layout& layout, const Interpolate<F>& job);
template <typename F>
void interpolate(const Cuda& cuda, const Layout& layout, const Interpolate<F>& job);

template <typename F>
void add_to_rows(Cpu cpu, const Layout& layout, const AddToRows<F>& job);
template <typename F>
void add_to_rows(const Cuda& cuda, const Layout& layout, const AddToRows<F>& job);

template <typename F>
void dot_products(Cpu cpu, const Layout& layout, const DotProducts<F>& job);
template <typename F>
void dot_products(const Cuda& cuda, const Layout& layout, const DotProducts<F>& job);

}  // namespace pointops::grouping
