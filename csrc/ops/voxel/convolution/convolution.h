// Sparse convolution over a table of kernel_map.h, and its gradients:
//
//   result[row] = bias + the sum over offsets k of weight[:, k, :] · source[table[row, k]]
//
// One thread or warp owns each result and adds its terms in a fixed order, so there are no float
// atomics and everything repeats. The features' gradient is the same product over the map's other
// table, with the weight transposed. The weight's gradient is a sum over each offset's pairs of
// rows, cut into equal shares whose partial sums are then added in order.
#pragma once

#include "core/backend.h"
#include "core/features.h"
#include "ops/voxel/kernel_map/duplicates.h"

namespace pointops::sparse {

struct Table {
  const int* entries;  // (rows, volume)
  int rows;
  int volume;
};

// An entry of a table that is not -1.
struct alignas(8) Pair {
  int row, source;
};

// What the kernels need beside a table. It is made once, and serves any number of layers.
template <typename Int>
struct Plan {
  using PairType = std::conditional_t<std::is_const_v<Int>, const Pair, Pair>;

  Int* order;       // (rows,): on CUDA, rows with like sets of offsets come together.
  Int* starts;      // (volume + 1,): where each offset's pairs start. Null without pairs.
  PairType* pairs;  // By offset, and then by row. Only the weight's gradient needs them.

  // The length of the array that holds a plan. The host does not know how many pairs there are.
  static int64_t size_for(int64_t rows, int64_t volume, bool with_pairs) {
    return with_pairs ? round_up(rows + volume + 1, 2) + 2 * rows * volume : rows;
  }

  static Plan in(Int* array, int64_t rows, int64_t volume, bool with_pairs) {
    if (!with_pairs) return {array, nullptr, nullptr};
    return {array, array + rows,
            reinterpret_cast<PairType*>(array + round_up(rows + volume + 1, 2))};
  }
};

// Weights and biases may stay in float32 beside half-precision features, which spares autocast its
// copies.
template <typename F>
struct Parameter {
  void* values;  // Null for no bias.
  bool is_wide;  // Whether they are `Accumulator<F>` rather than F.

  POINTOPS_INLINE Accumulator<F> operator[](int64_t i) const {
    using A = Accumulator<F>;
    return is_wide ? static_cast<const A*>(values)[i] : A(static_cast<const F*>(values)[i]);
  }

  POINTOPS_INLINE void set(int64_t i, Accumulator<F> value) const {
    if (is_wide) {
      static_cast<Accumulator<F>*>(values)[i] = value;
    } else {
      static_cast<F*>(values)[i] = F(value);
    }
  }
};

// A view of a weight (groups * outs, volume, ins), or of its gradient.
template <typename F>
struct Weight {
  Parameter<F> parameter;
  int groups, outs, volume, ins;
  int64_t out_stride, offset_stride, in_stride;
  int64_t start = 0;

  POINTOPS_INLINE int64_t index(int group, int out, int offset, int in) const {
    return start + int64_t{group} * outs * volume * ins + out * out_stride +
           offset * offset_stride + in * in_stride;
  }

  // Zero beyond the last channels, where tiles are padded.
  POINTOPS_INLINE Accumulator<F> at(int group, int out, int offset, int in) const {
    return out < outs && in < ins ? parameter[index(group, out, offset, in)] : 0;
  }

  Weight transposed() const {
    return {parameter, groups, ins, volume, outs, in_stride, offset_stride, out_stride, start};
  }

  Weight flipped() const {
    Weight view = *this;
    view.start += (volume - 1) * offset_stride;
    view.offset_stride = -offset_stride;
    return view;
  }

  bool is_depthwise() const { return groups > 1 && outs == 1 && ins == 1; }

  // A depthwise weight as one group, with all the channels as its `outs`.
  Weight depthwise_as_outs() const {
    return {parameter, 1, groups, volume, 1, volume, offset_stride, 0, start};
  }
};

// What the features' gradient does about rows that share a cell. Tables name only a cell's first
// row, so that row must stand for the others' gradients, and alone gets a gradient through them.
struct DuplicateRule {
  DuplicateLists<const int> lists;
  bool sums_sources = false;  // A source row counts as the sum of its cell's rows.
  bool skips_later = false;   // A result row that is not its cell's first reads nothing.
  int centre = -1;            // The offset at which neither applies.
};

template <typename F>
struct Product {
  const F* source;  // (source_rows, groups * ins)
  int source_rows;
  Weight<F> weight;
  Parameter<F> bias;
  Table table;
  const int* order;
  DuplicateRule duplicates;
  bool allow_tf32;
  F* result;  // (table.rows, groups * outs)
};

template <typename F>
struct WeightGradient {
  const F* source;  // (source_rows, groups * ins)
  int source_rows;
  const F* grad;  // (table.rows, groups * outs)
  Table table;
  Plan<const int> plan;
  bool allow_tf32;
  Weight<F> result;
};

// The list of pairs cut into `count` equal shares. A share has a partial sum for each offset that
// it overlaps, in slot `share + offset`: both only rise along the list, so no two get the same
// slot.
struct Shares {
  static constexpr int kGranule = 64;  // Pairs.

  const int* starts;
  int volume;
  int count;

  POINTOPS_INLINE int slots() const { return count + volume - 1; }

  POINTOPS_INLINE int size() const {
    return round_up(larger(ceil_div(starts[volume], count), 1), kGranule);
  }

  // Calls `visit(slot, begin, end)` for each offset's part of a share.
  template <typename Visit>
  POINTOPS_INLINE void for_each_part(int share, Visit visit) const {
    const int64_t first = int64_t{share} * size();
    if (first >= starts[volume]) return;
    const int begin = static_cast<int>(first);
    const int end = begin + smaller(size(), starts[volume] - begin);
    int offset = 0;
    for (int other = 1; other < volume; ++other) offset += starts[other] <= begin ? 1 : 0;
    for (; offset < volume && starts[offset] < end; ++offset) {
      const int from = larger(starts[offset], begin);
      const int to = smaller(starts[offset + 1], end);
      if (from < to) visit(share + offset, from, to);
    }
  }

  struct Slots {
    int begin, end;
  };

  POINTOPS_INLINE Slots slots_of(int offset) const {
    if (starts[offset] == starts[offset + 1]) return {0, 0};
    return {starts[offset] / size() + offset, (starts[offset + 1] - 1) / size() + offset + 1};
  }
};

// None of these takes empty arguments. The CPU takes float and double alone.
//
// `is_back` says that the table is from a strided map's inputs to its outputs. A row's first offset
// then tells its others, but at the grid's edges, so a shorter sort will do.
void make_plan(Cpu cpu, const Table& table, const Plan<int>& plan, bool is_back);
void make_plan(const Cuda& cuda, const Table& table, const Plan<int>& plan, bool is_back);

template <typename F>
void multiply(Cpu cpu, const Product<F>& job);
template <typename F>
void multiply(const Cuda& cuda, const Product<F>& job);

template <typename F>
void weight_gradient(Cpu cpu, const WeightGradient<F>& job);
template <typename F>
void weight_gradient(const Cuda& cuda, const WeightGradient<F>& job);

}  // namespace pointops::sparse
