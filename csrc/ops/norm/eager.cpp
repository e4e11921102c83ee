// The norms' autograd node for eager calls. Unlike the registered ops, it updates the running
// statistics itself. It is in C++ because a node in Python alone takes longer than PyTorch's whole
// norm.

#include "torch/eager.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/norm/tensor_checks.h"
#include "torch/define_op.h"

namespace pointops::norm {
namespace {

// The tensors that take gradients are arguments of their own, so that autograd sees them.
struct FusedNorm : torch::autograd::Function<FusedNorm> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;
  using Options = std::tuple<int64_t, double, bool, bool>;

  static Tensor forward(Context* context, const Tensor& /*x*/, const MaybeTensor& /*weight*/,
                        const MaybeTensor& /*bias*/, const MaybeTensor& /*residual*/,
                        const Arguments& a, const Running& running) {
    Saved saved;
    Tensor y = norm::forward(a, running, &saved);
    context->save_for_backward({a.x, a.weight, a.bias, a.mask, a.residual, a.idx, saved.statistics,
                                saved.extremes, saved.slots, saved.counts, saved.means});
    context->saved_data["options"] =
        Options(static_cast<int64_t>(a.kind), a.eps, a.relu, a.is_training);
    return y;
  }

  static Tensors backward(Context* context, const Tensors& grad) {
    const Tensors t = context->get_saved_variables();
    const auto [kind, eps, relu, is_training] = context->saved_data["options"].to<Options>();
    const Arguments a{
        static_cast<Kind>(kind), eps, relu, is_training, t[0], t[1], t[2], t[3], t[4], t[5]};
    const Saved saved{t[6], t[7], t[8], t[9], t[10]};
    const Gradients grads = is_backward_watched(grad[0]) ? backward_by_dispatcher(grad[0], a, saved)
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

bool is_plain(const Tensor& tensor) {
  return !tensor.defined() ||
         !(at::isTensorSubclassLike(tensor) || tensor.is_neg() || tensor._is_zerotensor());
}

bool is_plain(const Running& running) {
  return is_plain(running.mean) && is_plain(running.variance) && is_plain(running.batches);
}

MaybeTensor run_eagerly(const Arguments& a, const Running& running) {
  bool needs_grad = false;
  for (const Tensor* tensor : {&a.x, &a.weight, &a.bias, &a.residual, &a.mask, &a.idx}) {
    if (!is_plain(*tensor)) return {};
    needs_grad |= tensor->defined() && tensor->requires_grad();
  }
  if (!is_plain(running)) return {};
  check_needs_no_gradient(running);
  if (!needs_grad || !at::GradMode::is_enabled()) return forward(a, running, nullptr);
  return FusedNorm::apply(a.x, or_none(a.weight), or_none(a.bias), or_none(a.residual), a, running);
}

}  // namespace pointops::norm
