// The choice between the two searches, which give identical results, and their spread over threads.

#include <vector>

#include "spatial/search.h"
#include "spatial/tree_cpu.h"

#define POINTOPS_KERNELS "spatial/search_simd.h"
#include "core/for_each_isa.h"

namespace pointops {
namespace {

constexpr int kQueriesPerTask = 256;

// A tree pays for its sort once both clouds are larger than this.
constexpr int kFewPoints = 128;

// Calls `body(side, pair, begin, end)` for runs of queries.
template <typename T, typename Body>
void for_each_run(const NearestSearch<T>& search, int64_t cost_per_query, Body body) {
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
const T* with_nan_for_infinity(const Clouds<T>& clouds, Scratch& scratch) {
  const int64_t count = clouds.stored().slots() * clouds.dims;
  const T* end = clouds.points + count;
  if (std::none_of(clouds.points, end, [](T value) { return std::isinf(value); })) {
    return clouds.points;
  }
  T* copy = scratch.take<T>(count);
  std::transform(clouds.points, end, copy, [](T value) { return finite_or_nan(value); });
  return copy;
}

template <Norm kNorm, typename T>
NearestSearcher<Cpu, T> prepare_exhaustive(Cpu cpu, const Direction<T>& given) {
  const T* x = with_nan_for_infinity(given.queries, cpu.scratch);
  const T* y = with_nan_for_infinity(given.targets, cpu.scratch);
  return [x, y](Cpu /*cpu*/, NearestSearch<T> search) {
    auto& [forth, back] = search.directions;
    forth.queries.points = back.targets.points = x;
    forth.targets.points = back.queries.points = y;
    const int64_t cost = int64_t{search.largest_target()} * forth.queries.dims;
    for_each_run(search, cost, [&](int side, int pair, int begin, int end) {
      POINTOPS_CURRENT_ISA(search_exhaustively<kNorm>(search.directions[side], pair, begin, end));
    });
  };
}

template <Norm kNorm, int kDims, typename T>
NearestSearcher<Cpu, T> prepare_trees(Cpu cpu, const Direction<T>& given) {
  constexpr int64_t kCostPerPoint = 100;
  const Clouds<T> x = given.queries.stored();
  const Clouds<T> y = given.targets.stored();
  const Both<CpuTrees<T, kDims>> trees{{{x, cpu.scratch}, {y, cpu.scratch}}};
  parallel_for(int64_t{x.count} + y.count, kCostPerPoint * std::max(x.capacity, y.capacity),
               [&](int64_t task) {
                 const bool of_y = task >= x.count;
                 trees[of_y].build(static_cast<int>(of_y ? task - x.count : task));
               });
  return [trees](Cpu /*cpu*/, const NearestSearch<T>& search) {
    for_each_run(search, kCostPerPoint, [&](int side, int pair, int begin, int end) {
      POINTOPS_CURRENT_ISA(search_tree<kNorm>(search.directions[side], trees[side], trees[1 - side],
                                              pair, begin, end));
    });
  };
}

}  // namespace

template <typename T>
NearestSearcher<Cpu, T> prepare_nearest(Cpu cpu, const NearestSearch<T>& search) {
  const Direction<T>& forth = search.directions[0];
  const bool trees_pay = has_static_dims(forth.queries.dims) &&
                         std::min(forth.queries.capacity, forth.targets.capacity) > kFewPoints;
  NearestSearcher<Cpu, T> searcher;
  with_norm(search.norm, [&](auto norm) {
    constexpr Norm kNorm = decltype(norm)::value;
    if (!trees_pay) {
      searcher = prepare_exhaustive<kNorm>(cpu, forth);
      return;
    }
    with_static_dims(forth.queries.dims, [&](auto dims) {
      searcher = prepare_trees<kNorm, decltype(dims)::value>(cpu, forth);
    });
  });
  return searcher;
}

template NearestSearcher<Cpu, float> prepare_nearest(Cpu, const NearestSearch<float>&);
template NearestSearcher<Cpu, double> prepare_nearest(Cpu, const NearestSearch<double>&);

}  // namespace pointops
