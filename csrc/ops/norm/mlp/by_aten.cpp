// The shared MLP for any device and type, with ATen's matrix products between the fused norms.

#include <ATen/ops/cat.h>

#include "ops/norm/mlp/mlp.h"
#include "torch/define_op.h"
#include "torch/eager.h"

namespace pointops::norm {
namespace {

Tensor gather_mapped(const Mlp& mlp, const Tensor& mapped) {
  using In = const Tensor&;
  static const auto group = find_op<Tensor(In, In)>("pointops::group");
  static const auto interpolate = find_op<Tensor(In, In, In)>("pointops::interpolate");
  return mlp.shares.defined() ? interpolate.call(mapped, mlp.idx, mlp.shares)
                              : group.call(mapped, mlp.idx);
}

Tensor as_matrix(const Tensor& rows) {
  return rows.reshape(
      {c10::multiply_integers(rows.sizes().slice(0, rows.dim() - 1)), rows.size(-1)});
}

}  // namespace

Tensor ungather(const Mlp& mlp, const Tensor& grad) {
  static const auto op =
      find_op<Tensor(const Tensor&, const Tensor&, const MaybeTensor&, at::IntArrayRef)>(
          "pointops::group_backward");
  at::DimVector shape(mlp.features.sizes());
  shape.back() = grad.size(-1);
  return op.call(grad, mlp.idx, or_none(mlp.shares), shape);
}

Tensor by_aten::forward(const Mlp& mlp, std::optional<at::ScalarType> type, bool uses_ops,
                        Traces* traces) {
  const auto cast = [&](const Tensor& tensor) { return type ? tensor.to(*type) : tensor; };
  Tensor x = mlp.rows;
  for (size_t place = 0; place < mlp.stages.size(); ++place) {
    const Stage& stage = mlp.stages[place];
    Tensor product = x;
    if (stage.linear.defined()) {
      const Tensor linear = cast(stage.linear).flatten(1).t();
      x = cast(x);
      if (place == 0 && mlp.features.defined()) {
        const Tensor of_features = linear.narrow(0, mlp.first_of_features(), mlp.features.size(-1));
        product = gather_mapped(mlp, cast(mlp.features).matmul(of_features));
        as_matrix(product).addmm_(as_matrix(x), linear.narrow(0, mlp.first_of_rows(), x.size(-1)));
      } else {
        product = x.matmul(linear);
      }
    }
    Saved* saved = nullptr;
    if (traces != nullptr) {
      Trace& trace = (*traces)[place];
      trace = {x, product, trace.saved};
      saved = &trace.saved;
    }
    const Arguments arguments = mlp.arguments(place, product);
    x = uses_ops ? repeat_by_dispatcher(arguments, *saved)
                 : norm::forward(arguments, stage.running, saved);
  }
  return x;
}

Mlp by_aten::backward(Tensor grad, const Mlp& mlp, const Traces& traces, Wanted wanted,
                      bool uses_ops) {
  Mlp grads{};
  grads.stages.resize(mlp.stages.size());
  for (size_t place = mlp.stages.size(); place-- > 0;) {
    const Trace& trace = traces[place];
    const auto type = trace.product.scalar_type();
    const Gradients of_norm = (uses_ops ? backward_by_dispatcher : norm::backward)(
        grad.to(type), mlp.arguments(place, trace.product), trace.saved);
    Stage& found = grads.stages[place];
    found.weight = of_norm.weight;
    found.bias = of_norm.bias;
    grad = of_norm.x;
    if (!mlp.stages[place].linear.defined()) break;

    Tensor linear = mlp.stages[place].linear.to(type).flatten(1);
    if (wanted.linears) found.linear = as_matrix(grad).t().mm(as_matrix(trace.input));
    if (place == 0 && mlp.features.defined()) {
      const Tensor mapped = ungather(mlp, grad);
      if (wanted.linears) {
        const Tensor part = as_matrix(mapped).t().mm(as_matrix(mlp.features.to(type)));
        found.linear = mlp.shares.defined() ? at::cat({part, found.linear}, 1)
                                            : at::cat({found.linear, part}, 1);
      }
      if (wanted.features) {
        grads.features =
            mapped.matmul(linear.narrow(1, mlp.first_of_features(), mlp.features.size(-1)));
      }
      linear = linear.narrow(1, mlp.first_of_rows(), mlp.rows.size(-1));
    }
    if (wanted.linears) found.linear = found.linear.view(mlp.stages[place].linear.sizes());
    grad = place > 0 || wanted.rows ? grad.matmul(linear) : Tensor();
  }
  grads.rows = std::move(grad);
  return grads;
}

}  // namespace pointops::norm
