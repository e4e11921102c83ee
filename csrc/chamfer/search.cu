// The choice between the two searches, which give identical results.

#include "chamfer/exhaustive.cuh"
#include "chamfer/pruned.cuh"

namespace pointops::chamfer {
namespace {

template <typename T>
bool trees_pay(const Search<T>& search) {
  const Direction<T>& forth = search.directions[0];
  if (!is_tuned(forth.queries.dims) || forth.queries.slots() == 0) return false;
  constexpr int kFewTargets = 512;
  constexpr int kManyTargets = 4096;
  constexpr int64_t kFewDistances = int64_t{1} << 26;
  const int64_t distances = forth.queries.slots() * forth.targets.capacity * search.direction_count;
  return search.largest_target() > (distances > kFewDistances ? kFewTargets : kManyTargets);
}

}  // namespace

template <typename T>
void search(const Cuda& cuda, const Search<T>& search) {
  with_norm(search.norm, [&](auto norm) {
    constexpr Norm kNorm = decltype(norm)::value;
    if (!trees_pay(search)) return exhaustive::search<T, kNorm>(cuda, search);
    with_tuned_dims(search.directions[0].queries.dims, [&](auto dims) {
      pruned::search<T, decltype(dims)::value, kNorm>(cuda, search);
    });
  });
}

template void search(const Cuda&, const Search<float>&);
template void search(const Cuda&, const Search<double>&);

}  // namespace pointops::chamfer
