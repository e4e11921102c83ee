// The choice between the two searches, which give identical results, and their spread over threads.

#include <vector>

#include "spatial/search.h"
#include "spatial/tree_cpu.h"

#define POINTOPS_KERNELS "spatial/search_simd.h"
#include "core/for_each_isa.h"

namespace pointops {
namespace {

constexpr int kTaskBits = 8;
constexpr int kQueriesPerTask = 1 << kTaskBits;

// A tree pays for its sort once both clouds are larger than this.
constexpr int kFewPoints = 128;

// Calls `body(side, pair, begin, end)` for runs of queries.
template <typename T, typename Body>
void for_each_run(const NearestSearch<T>& search, int64_t cost_per_query, Body body) {
  for (int side = 0; side < search.direction_count; ++side) {
    const Clouds<T>& queries = search.directions[side].queries;
    const int64_t cost = std::min(queries.capacity, kQueriesPerTask) * cost_per_query;
    parallel_for(queries.tiles(kTaskBits), cost, [&](int64_t task) {
      const auto [pair, begin] = queries.tile(static_cast<int>(task), kTaskBits);
      body(side, pair, begin, std::min(begin + kQueriesPerTask, queries.extent(pair)));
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
  const bool trees_pay = has_static_dims(forth.queries.dims) && !forth.queries.is_packed() &&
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

template <typename T>
void find_top_k(Cpu /*cpu*/, const TopKSearch<T>& search) {
  const Direction<T>& direction = search.direction;
  const Clouds<T>& queries = direction.queries;
  Clouds<T> targets = direction.targets;
  if (search.y_bvh != nullptr) targets.points = static_cast<const T*>(search.y_bvh);
  const int dims = queries.dims;
  parallel_for(queries.tiles(0), int64_t{targets.capacity} * dims, [&](int64_t task) {
    const auto [pair, query] = queries.tile(static_cast<int>(task), 0);
    if (query >= queries.extent(pair)) return;
    const T* from = queries.point(pair, query);
    const bool searched = direction.is_searched(pair, query);
    const bool finite = is_finite(from, dims);
    std::vector<Candidate<T>> found;
    for (int i = 0; searched && finite && i < targets.length(pair); ++i) {
      const T* to = targets.point(pair, i);
      const T d = search.norm == Norm::kSquared ? distance(from, to, dims)
                                                : distance<Norm::kManhattan>(from, to, dims);
      if (is_finite(to, dims) && d <= search.max_distance) found.push_back({d, i});
    }
    const int count = std::min(search.k, static_cast<int>(found.size()));
    if (search.order == Order::kByDistance) {
      std::partial_sort(found.begin(), found.begin() + count, found.end(),
                        [](const auto& a, const auto& b) { return a.beats(b); });
    }
    const int64_t slot = queries.slot(pair, query);
    for (int rank = 0; rank < search.k; ++rank) {
      direction.results.store(slot * search.k + rank,
                              rank < count ? found[rank] : Candidate<T>::none(),
                              targets.first_index(pair), searched && !finite);
    }
    if (search.counts != nullptr) search.counts[slot] = count;
  });
}

template <typename T>
BvhSize cpu_bvh_size(int dims) {
  return {dims * int64_t{sizeof(T)}, 0};
}

// One leaf a cloud: the points as they are.
template <typename T>
void build_bvh(Cpu /*cpu*/, const Clouds<T>& clouds, void* buffer) {
  std::copy_n(clouds.points, clouds.slots() * clouds.dims, static_cast<T*>(buffer));
}

template void find_top_k(Cpu, const TopKSearch<float>&);
template void find_top_k(Cpu, const TopKSearch<double>&);
template BvhSize cpu_bvh_size<float>(int);
template BvhSize cpu_bvh_size<double>(int);
template void build_bvh(Cpu, const Clouds<float>&, void*);
template void build_bvh(Cpu, const Clouds<double>&, void*);
template NearestSearcher<Cpu, float> prepare_nearest(Cpu, const NearestSearch<float>&);
template NearestSearcher<Cpu, double> prepare_nearest(Cpu, const NearestSearch<double>&);

}  // namespace pointops
