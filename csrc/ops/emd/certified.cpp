#include "ops/emd/certified.h"

#include <ATen/ops/empty.h>

#include "ops/emd/fixed_match/overflow.h"
#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {

// Returns the cost after the batch reduction, the lower bounds, the assignments, whether each pair
// converged, and the gradients of each pair's cost with respect to x and y.
Tensors6 certified_match(const Tensor& x, const Tensor& y, const MaybeTensor& lengths, bool squared,
                         double tolerance, std::string_view reduction, bool proven_only) {
  const Reduction over_batch(reduction);
  check_tolerance(tolerance);
  CloudPair pair = checked_pair(x, y);
  TORCH_CHECK_VALUE(pair.x.capacity() == pair.y.capacity(),
                    "a one-to-one matching needs clouds of equal size, got ", pair.x.capacity(),
                    " and ", pair.y.capacity(), " points. certified_transport takes unequal ones");
  transport::check_size(pair.x.capacity(), x.size(-1));
  pair.x.lengths = pair.y.lengths = checked_lengths("lengths", lengths, {"x", x});

  const Tensor costs = at::empty(pair.x.per_cloud(), x.options());
  const Tensor lower_bounds = at::empty(pair.x.per_cloud(), x.options());
  const Tensor converged = at::empty(pair.x.per_cloud(), x.options().dtype(at::kBool));
  const Tensor assignments = at::empty(pair.x.per_point(), x.options().dtype(at::kLong));
  const Tensor x_grads = at::empty(x.sizes(), x.options());
  const Tensor y_grads = at::empty(y.sizes(), x.options());
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const auto orders = emd::certified_orders(backend, pair.x.view<T>(), pair.y.view<T>());
    emd::solve_certified<T>(backend,
                            {{pair.x.view<T>(), orders[0]},
                             {pair.y.view<T>(), orders[1]},
                             squared,
                             tolerance,
                             costs.mutable_data_ptr<T>(),
                             lower_bounds.mutable_data_ptr<T>(),
                             converged.mutable_data_ptr<bool>(),
                             assignments.mutable_data_ptr<int64_t>(),
                             x_grads.mutable_data_ptr<T>(),
                             y_grads.mutable_data_ptr<T>()},
                            proven_only);
  });
  mark_overflow(pair, costs, x_grads, y_grads);
  return {over_batch.apply(costs), lower_bounds, assignments, converged, x_grads, y_grads};
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<certified_match>(
      library,
      "certified_match(Tensor x, Tensor y, Tensor? lengths, bool squared, float tolerance, str "
      "reduction, bool proven_only=False) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
}

}  // namespace pointops
