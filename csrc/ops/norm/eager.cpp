// The norms' autograd node for eager calls. Unlike the registered ops, it updates the running
// statistics itself. It is in C++ because a node in Python alone takes longer than PyTorch's whole
// norm, and it can include the linear map before the norm, which saves the host several more nodes.

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/linear.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/norm/tensors.h"
#include "torch/define_op.h"

namespace pointops::norm {
namespace {

// A 1 x 1 convolution's weight goes through cuDNN, which by default may use TF32. Matrix products
// may not, but they are up to three times as fast where the sums are as short as these.
constexpr int kFewInputs = 16;
constexpr int kFewOutputs = 32;

bool convolves(const Tensor& rows, const Tensor& linear) {
  return linear.dim() == 4 && rows.is_cuda() && rows.scalar_type() == at::kFloat &&
         rows.numel() > 0;
}

Tensor as_matrix(const Tensor& rows) {
  return rows.reshape(
      {c10::multiply_integers(rows.sizes().slice(0, rows.dim() - 1)), rows.size(-1)});
}

// Rows (..., C) as an image with channels last.
Tensor as_image(const Tensor& rows) {
  const Tensor planes = rows.dim() == 4 ? rows : rows.reshape({1, -1, 1, rows.size(-1)});
  return planes.permute({0, 3, 1, 2});
}

// The inverse of `as_image`, for rows that are otherwise shaped as `like`.
Tensor as_rows(const Tensor& image, const Tensor& like) {
  Tensor planes = image.permute({0, 2, 3, 1});
  if (like.dim() == 4) return planes;
  at::DimVector shape(like.sizes());
  shape.back() = image.size(1);
  return planes.reshape(shape);
}

Tensor map_rows(const Tensor& rows, const Tensor& linear) {
  if (!convolves(rows, linear) || linear.size(1) <= kFewInputs) {
    return at::linear(rows, linear.flatten(1));
  }
  return as_rows(at::convolution(as_image(rows), linear, {}, 1, 0, 1, false, 0, 1), rows);
}

// The gradients of `rows` and `linear`, where they are wanted. Under autocast, `grad` is narrower.
Tensors2 map_rows_backward(const Tensor& grad, Tensor rows, Tensor linear, bool wants_rows,
                           bool wants_linear) {
  rows = rows.to(grad.scalar_type());
  linear = linear.to(grad.scalar_type());
  Tensor grad_rows, grad_linear;
  if (convolves(rows, linear)) {
    const bool convolves_rows = wants_rows && linear.size(0) > kFewOutputs;
    std::tie(grad_rows, grad_linear, std::ignore) =
        at::convolution_backward(as_image(grad), as_image(rows), linear, {}, {1, 1}, {0, 0}, {1, 1},
                                 false, {0, 0}, 1, {convolves_rows, wants_linear, false});
    grad_rows = convolves_rows ? as_rows(grad_rows, rows) : Tensor();
  } else if (wants_linear) {
    grad_linear = as_matrix(grad).t().mm(as_matrix(rows)).view(linear.sizes());
  }
  if (wants_rows && !grad_rows.defined()) grad_rows = grad.matmul(linear.flatten(1));
  return {grad_rows, grad_linear};
}

// The tensors that take gradients are arguments of their own, so that autograd sees them.
struct FusedNorm : torch::autograd::Function<FusedNorm> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;
  using Options = std::tuple<int64_t, double, bool, bool>;

  static Tensor forward(Context* context, const Tensor& input, const MaybeTensor& linear,
                        const MaybeTensor& /*weight*/, const MaybeTensor& /*bias*/,
                        const MaybeTensor& /*residual*/, Arguments a, const Running& running) {
    if (linear) a.x = map_rows(input, *linear);
    Saved saved;
    Tensor y = norm::forward(a, running, &saved);
    context->save_for_backward({a.x, a.weight, a.bias, a.mask, a.residual, a.idx, saved.statistics,
                                saved.extremes, saved.slots, saved.counts, saved.means,
                                linear ? input : Tensor(), or_undefined(linear)});
    context->saved_data["options"] =
        Options(static_cast<int64_t>(a.kind), a.eps, a.relu, a.is_training);
    return y;
  }

  static Tensors backward(Context* context, const Tensors& grad) {
    const Tensors t = context->get_saved_variables();
    const auto [kind, eps, relu, is_training] = context->saved_data["options"].to<Options>();
    Arguments a{
        static_cast<Kind>(kind), eps, relu, is_training, t[0], t[1], t[2], t[3], t[4], t[5]};
    const Saved saved{t[6], t[7], t[8], t[9], t[10]};
    const Tensor& rows = t[11];
    const Tensor& linear = t[12];

    const bool is_recorded = at::GradMode::is_enabled();
    if (is_recorded && linear.defined()) {
      // The saved product has no history, which a second derivative needs.
      a.x = map_rows(rows.to(a.x.scalar_type()), linear.to(a.x.scalar_type()));
    }
    const Gradients grads = is_recorded || at::isTensorSubclassLike(grad[0])
                                ? backward_by_dispatcher(grad[0], a, saved)
                                : norm::backward(grad[0], a, saved);
    Tensors found(7);
    found[0] = grads.x;
    if (linear.defined()) {
      std::tie(found[0], found[1]) = map_rows_backward(
          grads.x, rows, linear, context->needs_input_grad(0), context->needs_input_grad(1));
    }
    if (a.weight.defined()) found[2] = grads.weight;
    if (a.bias.defined()) found[3] = grads.bias;
    found[4] = grads.residual;
    return found;
  }
};

}  // namespace

MaybeTensor run_eagerly(const Arguments& a, const Running& running, const Tensor& linear) {
  bool needs_grad = false;
  for (const Tensor* tensor : {&a.x, &linear, &a.weight, &a.bias, &a.residual, &a.mask, &a.idx,
                               &running.mean, &running.variance, &running.batches}) {
    if (!tensor->defined()) continue;
    if (at::isTensorSubclassLike(*tensor) || tensor->is_neg() || tensor->_is_zerotensor()) {
      return {};
    }
    needs_grad |= tensor->requires_grad();
  }
  for (const Tensor* buffer : {&running.mean, &running.variance}) {
    TORCH_CHECK_VALUE(!buffer->defined() || !buffer->requires_grad() || !at::GradMode::is_enabled(),
                      "running_mean and running_var must not need a gradient");
  }
  if (needs_grad && at::GradMode::is_enabled()) {
    return FusedNorm::apply(a.x, or_none(linear), or_none(a.weight), or_none(a.bias),
                            or_none(a.residual), a, running);
  }
  if (!linear.defined()) return forward(a, running, nullptr);
  Arguments mapped = a;
  mapped.x = map_rows(a.x, linear);
  return forward(mapped, running, nullptr);
}

}  // namespace pointops::norm
