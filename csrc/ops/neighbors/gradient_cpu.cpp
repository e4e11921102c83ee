// A task owns the gradient of one cloud, so its sums have a fixed order.

#include "ops/neighbors/gradient.h"

namespace pointops {

template <typename T>
void backpropagate(Cpu /*cpu*/, const Both<DistanceGradient<T>>& directions) {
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
      as_query.write_query_grad(pair, query, {});
    }
    for (int query = 0, end = as_target.queries.extent(pair); query < end; ++query) {
      as_target.add_target_grads(pair, query, {}, [](T* sum, T term) { *sum += term; });
    }
  });
}

template void backpropagate(Cpu, const Both<DistanceGradient<float>>&);
template void backpropagate(Cpu, const Both<DistanceGradient<double>>&);

}  // namespace pointops
