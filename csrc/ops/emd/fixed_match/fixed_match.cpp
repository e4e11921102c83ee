#include "ops/emd/fixed_match/fixed_match.h"

#include <ATen/ops/empty.h>

#include "torch/checks.h"
#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

template <typename T>
void scale_grads(Cpu /*cpu*/, const ScaleGrads<T>& x, const ScaleGrads<T>& y) {
  parallel_for(x.pairs, x.per_pair + y.per_pair, [&](int64_t pair) {
    for (const ScaleGrads<T>& side : {x, y}) {
      for (int64_t i = 0; i < side.per_pair; ++i) side.apply(pair, pair * side.per_pair + i);
    }
  });
}

}  // namespace

// The clouds are arguments so that autograd knows the result to depend on them.
Tensors2 fixed_match_backward(const Tensor& grad, const Tensor& x, const Tensor& y,
                              const Tensor& x_grads, const Tensor& y_grads,
                              std::string_view reduction) {
  const Reduction over_batch(reduction);
  check_shape({"x_grads", x_grads}, x.sizes());
  check_shape({"y_grads", y_grads}, y.sizes());
  const CloudPair unscaled = checked_pair(x_grads, y_grads);
  const Tensor grad_losses = over_batch.broadcast(grad, unscaled.x);
  const Tensor grad_x = at::empty(x.sizes(), grad.options());
  const Tensor grad_y = at::empty(y.sizes(), grad.options());
  dispatch(grad, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const auto side = [&](const CloudBatch& from, const Tensor& to) {
      return ScaleGrads<T>{grad_losses.const_data_ptr<T>(),
                           grad_losses.stride(0),
                           static_cast<T>(over_batch.factor(from)),
                           static_cast<int>(from.count()),
                           from.capacity() * to.size(-1),
                           from.points.const_data_ptr<T>(),
                           to.mutable_data_ptr<T>()};
    };
    scale_grads(backend, side(unscaled.x, grad_x), side(unscaled.y, grad_y));
  });
  return {grad_x, grad_y};
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<fixed_match_backward>(library,
                                  "fixed_match_backward(Tensor grad, Tensor x, Tensor y, Tensor "
                                  "x_grads, Tensor y_grads, str reduction) -> (Tensor, Tensor)");
}

}  // namespace pointops
