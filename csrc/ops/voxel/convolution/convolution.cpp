#include "ops/voxel/convolution/convolution.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <torch/version.h>

#include "ops/voxel/convolution/tensors.h"
#include "torch/checks.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

using Plan = sparse::Plan<const int>;

bool convolutions_use_tf32() {
  const auto& context = at::globalContext();
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 9
  return context.userEnabledCuDNN() && context.allowTF32CuDNN();
#elif TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 9
  return context.userEnabledCuDNN() && context.allowTF32CuDNN("conv");
#else
  return context.userEnabledCuDNN() && context.allowTF32CuDNN(at::Float32Op::CONV);
#endif
}

// The parts of a map come from our own ops, so only their form is checked.
Tensor checked_map_part(const Tensor& part, int64_t dims, Argument first) {
  check_device({"the kernel map", part}, first);
  TORCH_CHECK_VALUE(part.scalar_type() == at::kInt && part.dim() == dims,
                    "the kernel map must come from kernel_map, got a part of shape ",
                    describe(part.sizes()), " and type ", describe(part.scalar_type()));
  return part.contiguous();
}

sparse::Table table_of(const Tensor& table) {
  return {table.const_data_ptr<int>(), static_cast<int>(table.size(0)),
          static_cast<int>(table.size(1))};
}

Tensor new_plan(const Tensor& table, bool with_pairs, bool is_back) {
  const int64_t rows = table.size(0);
  Tensor plan = at::empty({Plan::size_for(rows, table.size(1), with_pairs)}, table.options());
  if (rows == 0) return plan;
  on_device(table.device(), [&](const auto& backend) {
    sparse::make_plan(
        backend, table_of(table),
        sparse::Plan<int>::in(plan.mutable_data_ptr<int>(), rows, table.size(1), with_pairs),
        is_back);
  });
  return plan;
}

// A map made without gradients has no plan for them, so one is made here.
Tensor plan_for(const Tensor& table, const MaybeTensor& given, bool with_pairs) {
  if (!given || given->numel() < Plan::size_for(table.size(0), table.size(1), with_pairs)) {
    return new_plan(table, with_pairs, false);
  }
  return checked_map_part(*given, 1, {"its table", table});
}

bool is_half(const Tensor& tensor) { return tensor.element_size() == 2; }

void check_parameter(Argument parameter, Argument features) {
  check_features(parameter, features);
  if (is_half(features.tensor) && parameter.tensor.scalar_type() == at::kFloat) return;
  check_same_type(parameter, features);
}

// The CPU computes half precision in float32.
Tensor for_kernels(const Tensor& tensor) {
  return (tensor.is_cpu() && is_half(tensor) ? tensor.to(at::kFloat) : tensor).contiguous();
}

template <typename Body>
void dispatch_convolution(const Tensor& like, Body body) {
  dispatch_features(like, [&](const auto& backend, auto zero) {
    if constexpr (sizeof(zero) > 2 || !std::is_same_v<decltype(backend), const Cpu&>)
      body(backend, zero);
  });
}

template <typename F>
sparse::Parameter<F> parameter_of(const Tensor& tensor) {
  if (!tensor.defined()) return {nullptr, false};
  return {const_cast<void*>(tensor.const_data_ptr()), !is_half(tensor)};
}

// The checked arguments that the forward and the backward pass share.
struct SparseLayer {
  Tensor features, weight, table;
  int groups;
  bool allow_tf32;

  template <typename F>
  sparse::Weight<F> view_of(const Tensor& values) const {
    const int64_t volume = table.size(1);
    const int64_t ins = weight.size(-1);
    return {parameter_of<F>(values),
            groups,
            static_cast<int>(weight.size(0) / groups),
            static_cast<int>(volume),
            static_cast<int>(ins),
            volume * ins,
            ins,
            1};
  }

  bool has_no_terms() const {
    return features.numel() == 0 || weight.numel() == 0 || table.numel() == 0;
  }
};

SparseLayer checked_layer(const Tensor& features, const Tensor& weight, const Tensor& table,
                          const Tensor& back_table, std::optional<bool> allow_tf32) {
  const Argument first{"features", features};
  check_features(first, first);
  check_parameter({"weight", weight}, first);
  const Tensor entries = checked_map_part(table, 2, first);
  TORCH_CHECK_VALUE(features.dim() == 2 && features.size(0) == back_table.size(0),
                    "features must have shape (V, C_in) with a row for each of the kernel map's ",
                    back_table.size(0), " inputs, got ", describe(features.sizes()));
  TORCH_CHECK_VALUE(
      weight.dim() >= 3 &&
          c10::multiply_integers(weight.sizes().slice(1, weight.dim() - 2)) == table.size(1),
      "weight must have shape (C_out, *kernel_size, C_in / groups) with the kernel map's ",
      table.size(1), " offsets, got ", describe(weight.sizes()));
  const int64_t channels = features.size(1);
  const int64_t groups = std::max<int64_t>(channels / std::max<int64_t>(weight.size(-1), 1), 1);
  TORCH_CHECK_VALUE(groups * weight.size(-1) == channels && weight.size(0) % groups == 0,
                    "weight must have shape (C_out, *kernel_size, C_in / groups), where groups "
                    "divides C_out and the ",
                    channels, " channels of features, got ", describe(weight.sizes()));
  // Padded to whole tiles, the channels must still fit an int.
  constexpr int64_t kMostChannels = 1 << 24;
  TORCH_CHECK_VALUE(std::max(channels, weight.size(0)) <= kMostChannels,
                    "features and weight must have at most ", kMostChannels, " channels, got ",
                    std::max(channels, weight.size(0)));
  return {for_kernels(features), for_kernels(weight), entries, static_cast<int>(groups),
          features.is_cuda() && (allow_tf32 ? *allow_tf32 : convolutions_use_tf32())};
}

Tensor features_gradient(const SparseLayer& layer, const Tensor& grad, const Tensor& back_table,
                         const MaybeTensor& back_plan, const Tensor& duplicates,
                         std::string_view mode) {
  const Argument first{"features", layer.features};
  Tensor result = at::empty(layer.features.sizes(), layer.features.options());
  if (layer.has_no_terms()) return result.zero_();
  const Tensor table = checked_map_part(back_table, 2, first);
  const Tensor plan = plan_for(table, back_plan, false);
  const Tensor lists = checked_map_part(duplicates, 1, first);
  // The rows that may share a cell are a strided map's inputs, and so its inverse's outputs.
  const bool is_submanifold = mode == "submanifold";
  const bool is_inverse = mode.substr(0, 7) == "inverse";
  const sparse::DuplicateRule rule{
      sparse::DuplicateLists<const int>::in(lists.const_data_ptr<int>(), lists.size(0) / 2),
      is_submanifold || is_inverse, !is_inverse,
      is_submanifold ? static_cast<int>(table.size(1) / 2) : -1};
  dispatch_convolution(grad, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    const auto weight = layer.view_of<F>(layer.weight).transposed();
    sparse::multiply<F>(backend, {grad.const_data_ptr<F>(),
                                  static_cast<int>(grad.size(0)),
                                  is_submanifold ? weight.flipped() : weight,
                                  {},
                                  table_of(table),
                                  plan.const_data_ptr<int>(),
                                  rule,
                                  layer.allow_tf32,
                                  result.mutable_data_ptr<F>()});
  });
  return result;
}

Tensor weight_gradient(const SparseLayer& layer, const Tensor& grad, const Tensor& given_plan) {
  Tensor result = at::empty(layer.weight.sizes(), layer.weight.options());
  if (layer.has_no_terms()) return result.zero_();
  const Tensor plan = plan_for(layer.table, given_plan, true);
  const sparse::Table table = table_of(layer.table);
  dispatch_convolution(grad, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    sparse::weight_gradient<F>(
        backend, {layer.features.const_data_ptr<F>(), static_cast<int>(layer.features.size(0)),
                  grad.const_data_ptr<F>(), table,
                  Plan::in(plan.const_data_ptr<int>(), table.rows, table.volume, true),
                  layer.allow_tf32, layer.view_of<F>(result)});
  });
  return result;
}

}  // namespace

Tensor sparse_plan(const Tensor& table, bool with_pairs, bool is_back) {
  return new_plan(checked_map_part(table, 2, {"table", table}), with_pairs, is_back);
}

// `table` names each output's inputs, and `back_table` each input's outputs. `mode` is the map's.
Tensor sparse_conv(const Tensor& features, const Tensor& weight, const MaybeTensor& bias,
                   const Tensor& table, const Tensor& given_plan, const Tensor& back_table,
                   const MaybeTensor& /*back_plan*/, const Tensor& /*duplicates*/,
                   std::string_view /*mode*/, std::optional<bool> allow_tf32) {
  const SparseLayer layer = checked_layer(features, weight, table, back_table, allow_tf32);
  if (bias) {
    check_parameter({"bias", *bias}, {"features", features});
    check_shape({"bias", *bias}, {weight.size(0)});
  }
  check_result_size("weight", {table.size(0), weight.size(0)});
  const Tensor shift = bias ? for_kernels(*bias) : Tensor();
  Tensor result = at::empty({table.size(0), weight.size(0)}, layer.features.options());
  if (layer.has_no_terms())
    return (bias ? result.copy_(shift) : result.zero_()).to(features.dtype());

  const Tensor plan = plan_for(layer.table, given_plan, false);
  dispatch_convolution(result, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    sparse::multiply<F>(backend, {layer.features.const_data_ptr<F>(),
                                  static_cast<int>(features.size(0)),
                                  layer.view_of<F>(layer.weight),
                                  parameter_of<F>(shift),
                                  table_of(layer.table),
                                  plan.const_data_ptr<int>(),
                                  {},
                                  layer.allow_tf32,
                                  result.mutable_data_ptr<F>()});
  });
  return result.to(features.dtype());
}

// The gradients of the features and the weight. One that is not wanted has no elements.
Tensors2 sparse_conv_backward(const Tensor& grad, const Tensor& features, const Tensor& weight,
                              const Tensor& table, const Tensor& plan, const Tensor& back_table,
                              const MaybeTensor& back_plan, const Tensor& duplicates,
                              std::string_view mode, std::optional<bool> allow_tf32,
                              bool for_features, bool for_weight) {
  const SparseLayer layer = checked_layer(features, weight, table, back_table, allow_tf32);
  check_device({"grad", grad}, {"features", features});
  check_same_type({"grad", grad}, {"features", features});
  check_shape({"grad", grad}, {table.size(0), weight.size(0)});
  const Tensor terms = for_kernels(grad);
  return {for_features ? features_gradient(layer, terms, back_table, back_plan, duplicates, mode)
                             .to(features.dtype())
                       : at::empty({0}, features.options()),
          for_weight ? weight_gradient(layer, terms, plan).to(weight.dtype())
                     : at::empty({0}, weight.options())};
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  const std::string map =
      "Tensor table, Tensor plan, Tensor back_table, Tensor? back_plan, Tensor duplicates, str "
      "mode,"
      " bool? allow_tf32";
  define_op<sparse_plan>(library,
                         "sparse_plan(Tensor table, bool with_pairs, bool is_back) -> Tensor");
  define_op<sparse_conv>(
      library, "sparse_conv(Tensor features, Tensor weight, Tensor? bias, " + map + ") -> Tensor");
  define_op<sparse_conv_backward>(
      library, "sparse_conv_backward(Tensor grad, Tensor features, Tensor weight, " + map +
                   ", bool for_features, bool for_weight) -> (Tensor, Tensor)");
}

}  // namespace pointops
