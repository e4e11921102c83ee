// Sparse convolution's autograd node for eager calls. One in Python would take the host longer than
// the GPU takes for a narrow layer.

#include "torch/eager.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/voxel/convolution/tensors.h"

namespace pointops {
namespace {

// The arguments that take no gradient. Autograd does not look inside.
struct MapArguments {
  const Tensor &table, &plan, &back_table;
  const MaybeTensor& back_plan;
  const Tensor& duplicates;
  std::string_view mode;
  std::optional<bool> allow_tf32;

  Tensor convolve(const Tensor& features, const Tensor& weight, const MaybeTensor& bias) const {
    const at::AutoDispatchBelowADInplaceOrView without_autograd;
    // Profilers and dispatch modes see the calls that go through the dispatcher.
    static const auto op = find_op<decltype(sparse_conv)>("pointops::sparse_conv");
    return op.call(features, weight, bias, table, plan, back_table, back_plan, duplicates, mode,
                   allow_tf32);
  }
};

struct SparseConv : torch::autograd::Function<SparseConv> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;
  using Options = std::tuple<std::string, std::optional<bool>, std::optional<at::ScalarType>>;

  static Tensor forward(Context* context, const Tensor& features, const Tensor& weight,
                        const MaybeTensor& bias, const MapArguments& map) {
    context->save_for_backward({features, weight, map.table, map.plan, map.back_table,
                                map.back_plan.value_or(Tensor()), map.duplicates});
    context->saved_data["options"] =
        Options(map.mode, map.allow_tf32, bias ? std::optional(bias->scalar_type()) : std::nullopt);
    return map.convolve(features, weight, bias);
  }

  static Tensors backward(Context* context, const Tensors& grads) {
    const Tensors t = context->get_saved_variables();
    const auto [mode, allow_tf32, bias_type] = context->saved_data["options"].to<Options>();
    const Tensor& grad = grads[0];
    const bool for_features = context->needs_input_grad(0);
    const bool for_weight = context->needs_input_grad(1);
    // The op's own autograd rule is what refuses a second derivative.
    std::optional<at::AutoDispatchBelowADInplaceOrView> without_autograd;
    if (!is_backward_watched(grad)) without_autograd.emplace();
    static const auto op =
        find_op<decltype(sparse_conv_backward)>("pointops::sparse_conv_backward");
    const auto [grad_features, grad_weight] =
        op.call(grad, t[0], t[1], t[2], t[3], t[4], t[5].defined() ? t[5] : MaybeTensor(), t[6],
                mode, allow_tf32, for_features, for_weight);
    Tensors found(4);
    if (for_features) found[0] = grad_features;
    if (for_weight) found[1] = grad_weight;
    if (bias_type && context->needs_input_grad(2)) {
      found[2] = grad.contiguous().sum(0, false, bias_type);
    }
    return found;
  }
};

}  // namespace

Tensor sparse_conv_eagerly(const Tensor& features, const Tensor& weight, const MaybeTensor& bias,
                           const Tensor& table, const Tensor& plan, const Tensor& back_table,
                           const MaybeTensor& back_plan, const Tensor& duplicates,
                           std::string_view mode, std::optional<bool> allow_tf32) {
  const MapArguments map{table, plan, back_table, back_plan, duplicates, mode, allow_tf32};
  if (!at::GradMode::is_enabled()) return map.convolve(features, weight, bias);
  return SparseConv::apply(features, weight, bias, map);
}

}  // namespace pointops
