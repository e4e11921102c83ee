// The choice between the two searches, which give identical results.

#include "spatial/exhaustive.cuh"
#include "spatial/pruned.cuh"

namespace pointops {
namespace {

template <typename T>
bool trees_pay(const NearestSearch<T>& search) {
  const Direction<T>& forth = search.directions[0];
  if (!has_static_dims(forth.queries.dims) || forth.queries.slots() == 0) return false;
  constexpr int kFewTargets = 256;
  constexpr int kManyTargets = 4096;
  constexpr int64_t kManyDistances = int64_t{1} << 26;
  const int64_t distances = forth.queries.slots() * forth.targets.capacity * search.direction_count;
  return search.largest_target() > (distances >= kManyDistances ? kFewTargets : kManyTargets);
}

}  // namespace

template <typename T>
NearestSearcher<Cuda, T> prepare_nearest(const Cuda& cuda, const NearestSearch<T>& search) {
  NearestSearcher<Cuda, T> searcher;
  with_norm(search.norm, [&](auto norm) {
    constexpr Norm kNorm = decltype(norm)::value;
    searcher = exhaustive::search<T, kNorm>;
    if (!trees_pay(search)) return;
    with_static_dims(search.directions[0].queries.dims, [&](auto dims) {
      searcher = pruned::prepare<T, decltype(dims)::value, kNorm>(cuda, search);
    });
  });
  return searcher;
}

template NearestSearcher<Cuda, float> prepare_nearest(const Cuda&, const NearestSearch<float>&);
template NearestSearcher<Cuda, double> prepare_nearest(const Cuda&, const NearestSearch<double>&);

}  // namespace pointops
