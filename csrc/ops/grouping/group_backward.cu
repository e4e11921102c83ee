// The gradient of the features of `group` and `interpolate`, as a segmented sum.
//
// The slots are sorted by row, and a team of threads adds up each row's terms in registers and
// stores the row once. There are no float atomics, so half precision needs no wider copy, and a
// stable sort makes the result repeatable.
//
// One row may have millions of terms, which one team would add slowly and imprecisely. So a segment
// tree with 64 children to a node lies over the sorted positions: level 0 is the terms, and a node
// of level l covers 64^l aligned positions. Only nodes that lie wholly within one row are computed,
// and only those are read: a row's range is at most 63 nodes at each end on every level, and the
// rest on the top one.
//
// The tiles of reductions/tiles.cuh could add these terms too. But they need the slower, stable
// sort, and a row for each team is quicker where rows have a dozen terms, as they usually do here.

#include "ops/grouping/rows.cuh"

namespace pointops::grouping {
namespace {

constexpr int kFanOutBits = 6;
constexpr int kFanOut = 1 << kFanOutBits;
constexpr int kMaxLevels = 4;  // Above the terms.

// Each level costs a launch, so the tree stops where one team can add the rest of the longest row.
int levels_for(int slots_per_cloud) {
  constexpr int kMaxTerms = 512;
  constexpr int kMaxTopNodes = 4096;
  static_assert(INT32_MAX >> (kFanOutBits * kMaxLevels) <= kMaxTopNodes);
  if (slots_per_cloud <= kMaxTerms) return 0;
  int levels = 1;
  while (slots_per_cloud >> (kFanOutBits * levels) > kMaxTopNodes) ++levels;
  return levels;
}

template <typename F>
struct Tree {
  AddToRows<F> job;
  Transposed transposed;
  Divider query_of_slot;
  int levels;
  Accumulator<F>* nodes[kMaxLevels];  // For level l, at l - 1: (slots / 64^l, channels).
};

template <typename F, int kWidth>
using Sum = Pack<Accumulator<F>, kWidth>;

template <typename F, int kWidth>
__device__ void add_terms(const Tree<F>& tree, Column<kWidth> column, int begin, int end,
                          Sum<F, kWidth>& sum) {
  constexpr int kAtOnce = 8;
  POINTOPS_NO_UNROLL
  for (int first = begin; first < end; first += kAtOnce) {
    int slots[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) slots[i] = tree.transposed.slots[smaller(first + i, end - 1)];
    Accumulator<F> weights[kAtOnce];
    Pack<F, kWidth> packs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const bool exists = first + i < end;
      const int query = tree.query_of_slot.quotient(slots[i]);
      weights[i] = exists && tree.job.weight != nullptr ? tree.job.weight[slots[i]] : 1;
      packs[i] = column.load(tree.job.grad, exists ? query : -1);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) sum.add(packs[i], weights[i]);
  }
}

template <typename F, int kWidth>
__device__ void add_nodes(const Tree<F>& tree, Column<kWidth> column, int level, int begin, int end,
                          Sum<F, kWidth>& sum) {
  constexpr int kAtOnce = sizeof(sum) > kAlignment ? 4 : 8;
  POINTOPS_NO_UNROLL
  for (int first = begin; first < end; first += kAtOnce) {
    Sum<F, kWidth> nodes[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      nodes[i] = column.load(tree.nodes[level - 1], first + i < end ? first + i : -1);
    }
    // Adding these up first keeps the top level's long sum precise.
#pragma unroll
    for (int i = 1; i < kAtOnce; ++i) nodes[0].add(nodes[i]);
    sum.add(nodes[0]);
  }
}

template <typename F, int kWidth>
__device__ void add_range(const Tree<F>& tree, Column<kWidth> column, int level, int begin, int end,
                          Sum<F, kWidth>& sum) {
  if (level == 0) return add_terms(tree, column, begin, end, sum);
  add_nodes(tree, column, level, begin, end, sum);
}

template <typename F, int kWidth>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    sum_level(const Layout layout, const __grid_constant__ Tree<F> tree, int level) {
  wait_for_prior_grid();
  const auto [node, column] = Place<kWidth>(layout.channels);
  const auto& [offsets, slots, rows, row_of_slot] = tree.transposed;
  const int bits = kFanOutBits * level;
  if (node >= offsets[layout.rows()] >> bits) return;
  if (row_of_slot[slots[node << bits]] != row_of_slot[slots[((node + 1) << bits) - 1]]) return;
  Sum<F, kWidth> sum = {};
  add_range(tree, column, level - 1, node * kFanOut, (node + 1) * kFanOut, sum);
  column.store(tree.nodes[level - 1], node, sum);
}

template <typename F, int kWidth>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    sum_rows(const Layout layout, const __grid_constant__ Tree<F> tree) {
  wait_for_prior_grid();
  const auto [row, column] = Place<kWidth>(layout.channels);
  if (row >= layout.rows()) return;
  int begin = tree.transposed.offsets[row];
  int end = tree.transposed.offsets[row + 1];
  Sum<F, kWidth> sum = {};
  for (int level = 0;; ++level) {
    const int first_parent = ceil_div(begin, kFanOut);
    const int end_parent = end / kFanOut;
    const bool has_parents = level < tree.levels && first_parent < end_parent;
    add_range(tree, column, level, begin, has_parents ? first_parent * kFanOut : end, sum);
    if (!has_parents) break;
    add_range(tree, column, level, end_parent * kFanOut, end, sum);
    begin = first_parent;
    end = end_parent;
  }
  column.store(tree.job.grad_features, row, sum.template to<F>());
}

}  // namespace

template <typename F>
void add_to_rows(const Cuda& cuda, const Layout& layout, const AddToRows<F>& job) {
  Tree<F> tree{job,
               transpose(cuda, layout, job.is_deterministic),
               Divider(layout.slots_per_query),
               levels_for(layout.slots_per_cloud),
               {}};
  with_pack_width<F>(layout.channels, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    const int packs = layout.channels / kWidth;
    for (int level = 1; level <= tree.levels; ++level) {
      const int64_t nodes = layout.slots() >> (kFanOutBits * level);
      tree.nodes[level - 1] = cuda.scratch.take<Accumulator<F>>(nodes * layout.channels);
      launch(cuda, sum_level<F, kWidth>, grid_of_teams(nodes, packs).dependent(), layout, tree,
             level);
    }
    launch(cuda, sum_rows<F, kWidth>, grid_of_teams(layout.rows(), packs).dependent(), layout,
           tree);
  });
}

#define INSTANTIATE(F) template void add_to_rows(const Cuda&, const Layout&, const AddToRows<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
