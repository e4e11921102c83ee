// The shared MLP's autograd node, and the choice of a way to run it.

#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/norm/mlp/mlp.h"
#include "ops/norm/tensor_checks.h"
#include "torch/define_op.h"
#include "torch/eager.h"

namespace pointops::norm {
namespace {

// The tensors that can take a gradient, whether they are defined or not.
std::vector<Tensor*> leaves_of(Mlp& mlp) {
  std::vector<Tensor*> all{&mlp.rows, &mlp.features};
  for (Stage& stage : mlp.stages)
    all.insert(all.end(), {&stage.linear, &stage.weight, &stage.bias});
  return all;
}

std::vector<Tensor*> kept_for_backward(Mlp& mlp, Traces& traces) {
  std::vector<Tensor*> all = leaves_of(mlp);
  all.insert(all.end(), {&mlp.idx, &mlp.shares, &mlp.mask});
  for (auto& [input, product, saved] : traces) {
    all.insert(all.end(),
               {&input, &product, &saved.statistics, &saved.extremes, &saved.slots, &saved.counts});
  }
  return all;
}

std::optional<at::ScalarType> autocast_type(const Tensor& rows) {
  const at::DeviceType device = rows.device().type();
  if (rows.scalar_type() == at::kDouble || !at::autocast::is_autocast_enabled(device)) return {};
  return at::autocast::get_autocast_dtype(device);
}

Tensor run_mlp_forward(const Mlp& mlp, bool is_tf32, Traces* traces) {
  const at::AutoDispatchBelowADInplaceOrView without_autograd;
  return is_tf32 ? in_tf32::forward(mlp, traces)
                 : by_aten::forward(mlp, autocast_type(mlp.rows), false, traces);
}

struct SharedMlp : torch::autograd::Function<SharedMlp> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;
  using Options = std::tuple<bool, bool, c10::List<double>, c10::List<bool>>;

  // The first argument shows autograd the leaves that are defined.
  static Tensor forward(Context* context, at::TensorList, Mlp* mlp, bool is_tf32) {
    Traces traces(mlp->stages.size());
    Tensor y = run_mlp_forward(*mlp, is_tf32, &traces);
    Tensors kept;
    for (const Tensor* tensor : kept_for_backward(*mlp, traces)) kept.push_back(*tensor);
    context->save_for_backward(std::move(kept));
    c10::List<double> eps;
    c10::List<bool> is_training;
    for (const Stage& stage : mlp->stages) {
      eps.push_back(stage.eps);
      is_training.push_back(stage.is_training);
    }
    context->saved_data["options"] = Options(mlp->pools, is_tf32, eps, is_training);
    return y;
  }

  static Tensors backward(Context* context, const Tensors& grad) {
    const auto [pools, is_tf32, eps, is_training] = context->saved_data["options"].to<Options>();
    Mlp mlp{{}, {}, {}, {}, {}, pools, {}};
    for (size_t i = 0; i < eps.size(); ++i)
      mlp.stages.push_back({{}, {}, {}, eps[i], is_training[i], {}});
    Traces traces(eps.size());
    Tensors kept = context->get_saved_variables();
    auto next = kept.begin();
    for (Tensor* tensor : kept_for_backward(mlp, traces)) *tensor = std::move(*next++);

    const std::vector<Tensor*> leaves = leaves_of(mlp);
    Wanted wanted{};
    size_t edge = 0;
    for (const Tensor* leaf : leaves) {
      if (!leaf->defined() || !context->needs_input_grad(edge++)) continue;
      (leaf == &mlp.rows       ? wanted.rows
       : leaf == &mlp.features ? wanted.features
                               : wanted.linears) = true;
    }

    // The forward pass chose the types, whatever autocast says now.
    const c10::impl::ExcludeDispatchKeyGuard without_autocast(c10::autocast_dispatch_keyset);
    Mlp grads;
    if (is_backward_watched(grad[0])) {
      // The saved products have no history, which a second derivative needs.
      by_aten::forward(mlp, traces.back().product.scalar_type(), true, &traces);
      grads = by_aten::backward(grad[0], mlp, traces, wanted, true);
    } else {
      const at::AutoDispatchBelowADInplaceOrView without_autograd;
      grads = is_tf32 ? in_tf32::backward(grad[0], mlp, traces, wanted)
                      : by_aten::backward(grad[0], mlp, traces, wanted, false);
    }
    Tensors found;
    const std::vector<Tensor*> of_leaves = leaves_of(grads);
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (leaves[i]->defined()) found.push_back(std::move(*of_leaves[i]));
    }
    found.resize(found.size() + 2);  // For the other arguments of `forward`.
    return found;
  }
};

// The norms check the rest, as each stage comes to them.
void check_mlp(const Mlp& mlp) {
  const Argument first{"the input", mlp.rows};
  check_features(first, first);
  TORCH_CHECK_VALUE(mlp.rows.dim() >= 2, "the input must have at least two axes");
  int64_t channels = mlp.rows.size(-1);
  if (mlp.features.defined()) {
    const at::IntArrayRef features = mlp.features.sizes(), idx = mlp.idx.sizes();
    check_integer({"idx", mlp.idx}, first);
    check_count("indices", mlp.idx.numel());
    TORCH_CHECK_VALUE(
        (features.size() == 2 || (features.size() == 3 && features[0] == mlp.idx.size(0))) &&
            idx.slice(0, idx.size() - mlp.shares.defined()) ==
                mlp.rows.sizes().slice(0, mlp.rows.dim() - 1) &&
            (!mlp.shares.defined() || mlp.shares.sizes() == idx),
        "features of shapes ", describe(features), " and ", describe(mlp.rows.sizes()),
        " do not go with neighbours of shape ", describe(idx));
    channels += features.back();
  }
  for (const Stage& stage : mlp.stages) {
    if (!stage.linear.defined()) continue;
    const Tensor& linear = stage.linear;
    TORCH_CHECK(linear.size(1) == channels && linear.numel() == linear.size(0) * channels,
                "a layer with a weight of shape ", describe(linear.sizes()), " cannot take ",
                channels, " channels");
    channels = linear.size(0);
  }
}

Tensor run_checked(Mlp& mlp, bool is_tf32) {
  std::vector<Tensor> leaves;
  bool needs_grad = false;
  for (const Tensor* leaf : leaves_of(mlp)) {
    if (leaf->defined()) leaves.push_back(*leaf);
    needs_grad |= leaf->defined() && leaf->requires_grad();
  }
  if (!needs_grad || !at::GradMode::is_enabled()) return run_mlp_forward(mlp, is_tf32, nullptr);
  return SharedMlp::apply(at::TensorList(leaves), &mlp, is_tf32);
}

// Whether ATen's products would cost the host more time than half precision saves the GPU. Such an
// MLP runs in TF32 under autocast too, which is at least as precise.
bool is_small(const Mlp& mlp) {
  constexpr int64_t kMostProducts = 1 << 26;
  int64_t widths = 0;
  for (const Stage& stage : mlp.stages) widths += stage.linear.defined() ? stage.linear.size(0) : 0;
  return mlp.rows.numel() * widths <= kMostProducts * mlp.rows.size(-1);
}

}  // namespace

MaybeTensor run_mlp(Mlp mlp, bool allows_tf32) {
  for (const Tensor* leaf : leaves_of(mlp)) {
    if (!is_plain(*leaf)) return {};
  }
  if (!is_plain(mlp.idx) || !is_plain(mlp.shares) || !is_plain(mlp.mask)) return {};
  for (const Stage& stage : mlp.stages) {
    if (!is_plain(stage.running)) return {};
    check_needs_no_gradient(stage.running);
  }
  check_mlp(mlp);
  const auto half = autocast_type(mlp.rows);
  if (!half) return run_checked(mlp, allows_tf32 && in_tf32::takes(mlp));
  if (allows_tf32 && is_small(mlp)) {
    Mlp wide = mlp;
    wide.rows = mlp.rows.to(at::kFloat);
    if (mlp.features.defined()) wide.features = mlp.features.to(at::kFloat);
    if (in_tf32::takes(wide)) return run_checked(wide, true).to(*half);
  }
  return run_checked(mlp, false);
}

}  // namespace pointops::norm
