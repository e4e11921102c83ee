// The choice between the two searches, which give identical results.

#include "chamfer/exhaustive.cuh"
#include "chamfer/pruned.cuh"

namespace pointops::chamfer {
namespace {

template <typename T>
bool trees_pay(const Search<T>& search) {
  const Direction<T>& forth = search.directions[0];
  if (!is_tuned(forth.queries.dims) || forth.queries.slots() == 0) return false;
  constexpr int kFewTargets = 256;
  constexpr int kManyTargets = 4096;
  constexpr int64_t kManyDistances = int64_t{1} << 26;
  const int64_t distances = forth.queries.slots() * forth.targets.capacity * search.direction_count;
  return search.largest_target() > (distances >= kManyDistances ? kFewTargets : kManyTargets);
}

}  // namespace

template <typename T>
Searcher<Cuda, T> prepare(const Cuda& cuda, const Search<T>& search) {
  Searcher<Cuda, T> searcher;
  with_norm(search.norm, [&](auto norm) {
    constexpr Norm kNorm = decltype(norm)::value;
    searcher = exhaustive::search<T, kNorm>;
    if (!trees_pay(search)) return;
    with_tuned_dims(search.directions[0].queries.dims, [&](auto dims) {
      searcher = pruned::prepare<T, decltype(dims)::value, kNorm>(cuda, search);
    });
  });
  return searcher;
}

template Searcher<Cuda, float> prepare(const Cuda&, const Search<float>&);
template Searcher<Cuda, double> prepare(const Cuda&, const Search<double>&);

}  // namespace pointops::chamfer
