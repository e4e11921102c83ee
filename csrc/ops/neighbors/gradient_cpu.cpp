// A task owns the gradient of one cloud, so its sums have a fixed order. They run in float64.

#include <vector>

#include "ops/neighbors/gradient.h"

namespace pointops {

template <typename T>
void backpropagate(Cpu /*cpu*/, const Both<DistanceGradient<T>>& directions,
                   bool /*is_deterministic*/) {
  const int pairs = directions[0].queries.count;
  if (pairs == 0) return;
  int64_t terms = 0;
  for (const DistanceGradient<T>& direction : directions.sides) {
    terms += direction.queries.slots() / pairs * (direction.k + 1) * direction.queries.dims;
  }
  parallel_for(int64_t{2} * pairs, 2 * terms, [&](int64_t task) {
    const auto pair = static_cast<int>(task / 2);
    const DistanceGradient<T>& as_query = directions[task % 2 == 1];
    const DistanceGradient<T>& as_target = directions[task % 2 == 0];
    for (int query = 0, end = as_query.queries.extent(pair); query < end; ++query) {
      as_query.write_query_grad(pair, query, {}, [](int64_t /*entry*/, T /*term*/) {});
    }
    if (as_target.k == 0) return;
    const Clouds<T>& cloud = as_query.queries;
    const int64_t first = cloud.slot(pair, 0) * cloud.dims;
    T* grads = as_target.target_grads + first;
    std::vector<double> sums(grads, grads + int64_t{cloud.extent(pair)} * cloud.dims);
    for (int query = 0, end = as_target.queries.extent(pair); query < end; ++query) {
      as_target.for_each_target_term(
          pair, query, {}, [&](int64_t entry, T term) { sums.at(entry - first) += term; });
    }
    std::copy(sums.begin(), sums.end(), grads);
  });
}

template void backpropagate(Cpu, const Both<DistanceGradient<float>>&, bool);
template void backpropagate(Cpu, const Both<DistanceGradient<double>>&, bool);

}  // namespace pointops
