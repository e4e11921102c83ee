// The two ways to the norms. The registered ops change no argument, so the compiler and torch.func
// can take them. Eager calls go through an autograd node in C++ instead: it also updates the
// running statistics, and a node in Python alone would take longer than PyTorch's whole norm.

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/norm/tensors.h"
#include "torch/define_op.h"

namespace pointops::norm {
namespace {

Tensor or_undefined(const MaybeTensor& tensor) { return tensor.value_or(Tensor()); }
MaybeTensor or_none(const Tensor& tensor) {
  return tensor.defined() ? MaybeTensor(tensor) : std::nullopt;
}

Tensors2 batch_norm(const Tensor& x, const MaybeTensor& weight, const MaybeTensor& bias,
                    const MaybeTensor& residual, const MaybeTensor& mask, const MaybeTensor& mean,
                    const MaybeTensor& variance, double eps, bool relu) {
  Saved saved;
  const Tensor y = forward({Kind::kChannelsLast,
                            x,
                            or_undefined(weight),
                            or_undefined(bias),
                            or_undefined(residual),
                            or_undefined(mask),
                            {},
                            eps,
                            relu,
                            !mean && !variance},
                           {or_undefined(mean), or_undefined(variance), {}, {}}, &saved);
  return {y, saved.statistics};
}

Tensors4 batch_norm_backward(const Tensor& grad, const Tensor& x, const MaybeTensor& weight,
                             const MaybeTensor& bias, const MaybeTensor& residual,
                             const MaybeTensor& mask, const Tensor& statistics, double eps,
                             bool relu, bool training) {
  const Gradients grads = backward(grad,
                                   {Kind::kChannelsLast,
                                    x,
                                    or_undefined(weight),
                                    or_undefined(bias),
                                    or_undefined(residual),
                                    or_undefined(mask),
                                    {},
                                    eps,
                                    relu,
                                    training},
                                   {statistics, {}, {}, {}, {}});
  return {grads.x, grads.weight, grads.bias, residual ? grads.residual : x.new_empty({0})};
}

Tensors6 pooled_norm(const Tensor& x, const MaybeTensor& weight, const MaybeTensor& bias,
                     const MaybeTensor& mask, const MaybeTensor& idx, const MaybeTensor& mean,
                     const MaybeTensor& variance, double eps) {
  Saved saved;
  const Tensor y = forward({Kind::kPooled,
                            x,
                            or_undefined(weight),
                            or_undefined(bias),
                            {},
                            or_undefined(mask),
                            or_undefined(idx),
                            eps,
                            true,
                            !mean && !variance},
                           {or_undefined(mean), or_undefined(variance), {}, {}}, &saved);
  return {y, saved.statistics, saved.extremes, saved.slots, saved.counts, saved.sums};
}

Tensors3 pooled_norm_backward(const Tensor& grad, const Tensor& x, const MaybeTensor& weight,
                              const MaybeTensor& bias, const MaybeTensor& mask,
                              const MaybeTensor& idx, const Tensor& statistics,
                              const Tensor& extremes, const Tensor& slots, const Tensor& counts,
                              const Tensor& sums, double eps, bool training) {
  const Gradients grads = backward(grad,
                                   {Kind::kPooled,
                                    x,
                                    or_undefined(weight),
                                    or_undefined(bias),
                                    {},
                                    or_undefined(mask),
                                    or_undefined(idx),
                                    eps,
                                    true,
                                    training},
                                   {statistics, extremes, slots, counts, sums});
  return {grads.x, grads.weight, grads.bias};
}

template <auto kFunction>
auto find_op(const char* name) {
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(name, "")
      .typed<std::remove_pointer_t<decltype(kFunction)>>();
}

// As `backward`, for a second derivative or a batch of gradients.
Gradients backward_by_dispatcher(const Tensor& grad, const Arguments& a, const Saved& saved) {
  Gradients grads;
  if (a.kind == Kind::kPooled) {
    std::tie(grads.x, grads.weight, grads.bias) =
        find_op<pooled_norm_backward>("pointops::pooled_norm_backward")
            .call(grad, a.x, or_none(a.weight), or_none(a.bias), or_none(a.mask), or_none(a.idx),
                  saved.statistics, saved.extremes, saved.slots, saved.counts, saved.sums, a.eps,
                  a.is_training);
    return grads;
  }
  const int64_t axis = a.kind == Kind::kChannelsSecond ? 1 : -1;
  const auto last = [&](const Tensor& t) { return t.defined() ? t.movedim(axis, -1) : t; };
  std::tie(grads.x, grads.weight, grads.bias, grads.residual) =
      find_op<batch_norm_backward>("pointops::batch_norm_backward")
          .call(last(grad), last(a.x), or_none(a.weight), or_none(a.bias),
                or_none(last(a.residual)), or_none(a.mask), saved.statistics, a.eps, a.relu,
                a.is_training);
  grads.x = grads.x.movedim(-1, axis);
  grads.residual = a.residual.defined() ? grads.residual.movedim(-1, axis) : Tensor();
  return grads;
}

// The tensors that take gradients are arguments of their own, so that autograd sees them.
struct FusedNorm : torch::autograd::Function<FusedNorm> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  static Tensor forward(Context* context, const Tensor& /*x*/, const MaybeTensor& /*weight*/,
                        const MaybeTensor& /*bias*/, const MaybeTensor& /*residual*/,
                        const Arguments& a, const Running& running) {
    Saved saved;
    Tensor y = norm::forward(a, running, &saved);
    context->save_for_backward({a.x, a.weight, a.bias, a.residual, a.mask, a.idx, saved.statistics,
                                saved.extremes, saved.slots, saved.counts, saved.sums});
    context->saved_data["options"] =
        std::tuple(static_cast<int64_t>(a.kind), a.eps, a.relu, a.is_training);
    return y;
  }

  static Tensors backward(Context* context, const Tensors& grad) {
    const Tensors t = context->get_saved_variables();
    const auto [kind, eps, relu, is_training] =
        context->saved_data["options"].to<std::tuple<int64_t, double, bool, bool>>();
    const Arguments a{
        static_cast<Kind>(kind), t[0], t[1], t[2], t[3], t[4], t[5], eps, relu, is_training};
    const Saved saved{t[6], t[7], t[8], t[9], t[10]};
    const Gradients grads = at::GradMode::is_enabled() || at::isTensorSubclassLike(grad[0])
                                ? backward_by_dispatcher(grad[0], a, saved)
                                : norm::backward(grad[0], a, saved);
    return {grads.x,
            a.weight.defined() ? grads.weight : Tensor(),
            a.bias.defined() ? grads.bias : Tensor(),
            grads.residual,
            {},
            {}};
  }
};

}  // namespace

MaybeTensor run_eagerly(const Arguments& a, const Running& running) {
  bool needs_grad = false;
  for (const Tensor* tensor : {&a.x, &a.weight, &a.bias, &a.residual, &a.mask, &a.idx,
                               &running.mean, &running.variance, &running.batches}) {
    if (!tensor->defined()) continue;
    if (at::isTensorSubclassLike(*tensor) || tensor->is_neg() || tensor->_is_zerotensor())
      return {};
    needs_grad |= tensor->requires_grad();
  }
  for (const Tensor* buffer : {&running.mean, &running.variance}) {
    TORCH_CHECK_VALUE(!buffer->defined() || !buffer->requires_grad() || !at::GradMode::is_enabled(),
                      "running_mean and running_var must not need a gradient");
  }
  if (!needs_grad || !at::GradMode::is_enabled()) return forward(a, running, nullptr);
  return FusedNorm::apply(a.x, or_none(a.weight), or_none(a.bias), or_none(a.residual), a, running);
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<batch_norm>(library,
                        "batch_norm(Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, "
                        "Tensor? mask, Tensor? mean, Tensor? variance, float eps, bool relu) -> "
                        "(Tensor, Tensor)");
  define_op<batch_norm_backward>(
      library,
      "batch_norm_backward(Tensor grad, Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, "
      "Tensor? mask, Tensor statistics, float eps, bool relu, bool training) -> "
      "(Tensor, Tensor, Tensor, Tensor)");
  define_op<pooled_norm>(library,
                         "pooled_norm(Tensor x, Tensor? weight, Tensor? bias, Tensor? mask, "
                         "Tensor? idx, Tensor? mean, Tensor? variance, float eps) -> "
                         "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
  define_op<pooled_norm_backward>(
      library,
      "pooled_norm_backward(Tensor grad, Tensor x, Tensor? weight, Tensor? bias, Tensor? mask, "
      "Tensor? idx, Tensor statistics, Tensor extremes, Tensor slots, Tensor counts, Tensor sums, "
      "float eps, bool training) -> (Tensor, Tensor, Tensor)");
}

}  // namespace pointops::norm
