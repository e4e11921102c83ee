// The loss and the backward pass. A task owns one cloud's gradient, so the sums have a fixed order.

#include "ops/chamfer/chamfer.h"

namespace pointops::chamfer {

template <typename T>
void average(Cpu /*cpu*/, const Loss<T>& loss) {
  const Direction<T>& forth = loss.directions[0];
  parallel_for(forth.queries.count, forth.queries.capacity + forth.targets.capacity,
               [&](int64_t pair) {
                 loss.losses[pair] = static_cast<T>(loss.share(static_cast<int>(pair), 0, 1));
               });
}

template <typename T>
void backward(Cpu /*cpu*/, const Pull<T>& from_x, const Pull<T>& from_y) {
  const int64_t points = from_x.queries.capacity + from_y.queries.capacity;
  parallel_for(int64_t{2} * from_x.queries.count, 8 * points, [&](int64_t task) {
    const auto pair = static_cast<int>(task / 2);
    const Pull<T>& own = task % 2 == 0 ? from_x : from_y;
    const Pull<T>& other = task % 2 == 0 ? from_y : from_x;
    for (int query = 0; query < own.queries.capacity; ++query) own.write_query_grad(pair, query);
    for (int query = 0; query < other.queries.capacity; ++query) {
      other.add_target_grad(pair, query, [](T* sum, T value) { *sum += value; });
    }
  });
}

template void average(Cpu, const Loss<float>&);
template void average(Cpu, const Loss<double>&);
template void backward(Cpu, const Pull<float>&, const Pull<float>&);
template void backward(Cpu, const Pull<double>&, const Pull<double>&);

}  // namespace pointops::chamfer
