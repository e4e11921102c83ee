// The choice between the two searches, which give identical results, and their spread over threads.

#include <vector>

#include "chamfer/chamfer.h"
#include "chamfer/tree_cpu.h"

#define POINTOPS_KERNELS "chamfer/search_simd.h"
#include "common/for_each_isa.h"

namespace pointops::chamfer {
namespace {

constexpr int kQueriesPerTask = 256;

// A tree pays for its sort once both clouds are larger than this.
constexpr int kFewPoints = 128;

// Calls `body(side, pair, begin, end)` for runs of queries.
template <typename T, typename Body>
void for_each_run(const Search<T>& search, int64_t cost_per_query, Body body) {
  for (int side = 0; side < search.direction_count; ++side) {
    const Clouds<T>& queries = search.directions[side].queries;
    const int64_t runs = ceil_div(queries.capacity, kQueriesPerTask);
    const int64_t cost = std::min(queries.capacity, kQueriesPerTask) * cost_per_query;
    parallel_for(queries.count * runs, cost, [&](int64_t task) {
      const int begin = static_cast<int>(task % runs) * kQueriesPerTask;
      body(side, static_cast<int>(task / runs), begin,
           std::min(begin + kQueriesPerTask, queries.capacity));
    });
  }
}

template <typename T>
Clouds<T> with_nan_for_infinity(Clouds<T> clouds, Scratch& scratch) {
  const int64_t count = clouds.slots() * clouds.dims;
  const T* end = clouds.points + count;
  if (std::none_of(clouds.points, end, [](T value) { return std::isinf(value); })) return clouds;
  T* copy = scratch.take<T>(count);
  std::transform(clouds.points, end, copy, finite_or_nan<T>);
  clouds.points = copy;
  return clouds;
}

template <Norm kNorm, typename T>
void search_exhaustively(Search<T> search) {
  Scratch scratch;
  auto& [forth, back] = search.directions;
  forth.queries = back.targets = with_nan_for_infinity(forth.queries, scratch);
  forth.targets = back.queries = with_nan_for_infinity(forth.targets, scratch);
  const int64_t cost = int64_t{search.largest_target()} * forth.queries.dims;
  for_each_run(search, cost, [&](int side, int pair, int begin, int end) {
    POINTOPS_CURRENT_ISA(search_exhaustively<kNorm>(search.directions[side], pair, begin, end));
  });
}

template <Norm kNorm, int kDims, typename T>
void search_trees(const Search<T>& search) {
  constexpr int64_t kCostPerPoint = 100;
  const Direction<T>& forth = search.directions[0];
  Scratch scratch;
  const CpuTrees<T, kDims> trees[2] = {{forth.queries, scratch}, {forth.targets, scratch}};
  parallel_for(int64_t{2} * forth.queries.count, kCostPerPoint * search.largest_target(),
               [&](int64_t task) { trees[task % 2].build(static_cast<int>(task / 2)); });
  for_each_run(search, kCostPerPoint, [&](int side, int pair, int begin, int end) {
    POINTOPS_CURRENT_ISA(search_tree<kNorm>(search.directions[side], trees[side], trees[1 - side],
                                            pair, begin, end));
  });
}

}  // namespace

template <typename T>
void search(Cpu /*cpu*/, const Search<T>& search) {
  const Direction<T>& forth = search.directions[0];
  const bool trees_pay = is_tuned(forth.queries.dims) &&
                         std::min(forth.queries.capacity, forth.targets.capacity) > kFewPoints;
  with_norm(search.norm, [&](auto norm) {
    constexpr Norm kNorm = decltype(norm)::value;
    if (!trees_pay) return search_exhaustively<kNorm>(search);
    with_tuned_dims(forth.queries.dims,
                    [&](auto dims) { search_trees<kNorm, decltype(dims)::value>(search); });
  });
}

template void search(Cpu, const Search<float>&);
template void search(Cpu, const Search<double>&);

}  // namespace pointops::chamfer
