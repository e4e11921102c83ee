#include "ops/grouping/grouping.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

using grouping::Layout;

// Checks the indices against the shape of the features, which is all that a backward pass has.
void check_indices(const Tensor& idx, at::IntArrayRef features_shape, Argument first) {
  check_integer({"idx", idx}, first);
  TORCH_CHECK_VALUE(features_shape.size() == 2 || features_shape.size() == 3,
                    "features must have shape (B, N, C) or (total, C), got ",
                    describe(features_shape));
  const bool is_padded = features_shape.size() == 3;
  const int64_t clouds = is_padded ? features_shape[0] : 1;
  const int64_t rows_per_cloud = features_shape[is_padded ? 1 : 0];
  TORCH_CHECK_VALUE(!is_padded || (idx.dim() >= 1 && idx.size(0) == clouds),
                    "idx must have shape (B, ...), here (", clouds, ", ...), got ",
                    describe(idx.sizes()));
  check_count("indices", idx.numel());
  check_count("channels", features_shape.back());
  check_count("rows of features", rows_per_cloud);
  check_count("rows of features", clouds * rows_per_cloud);
  check_range_on_cpu({"idx", idx}, -1, rows_per_cloud - 1);
}

void check_has_neighbor_axis(const Tensor& idx, at::IntArrayRef features_shape) {
  const bool is_padded = features_shape.size() == 3;
  TORCH_CHECK_VALUE(idx.dim() >= (is_padded ? 2 : 1), "idx must have shape ",
                    is_padded ? "(B, ..., K)" : "(..., K)", ", got ", describe(idx.sizes()));
}

at::ScalarType accumulator_type(const Tensor& features) {
  return features.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

void check_weight(const Tensor& weight, const Tensor& idx, Argument first) {
  check_features({"weight", weight}, first);
  TORCH_CHECK_VALUE(weight.sizes() == idx.sizes(), "weight and idx must have the same shape, got ",
                    describe(weight.sizes()), " and ", describe(idx.sizes()));
  const auto expected = accumulator_type(first.tensor);
  TORCH_CHECK_TYPE(weight.scalar_type() == expected, "weight must be ", describe(expected),
                   " beside ", first.name, " of ", describe(first.tensor.scalar_type()), ", got ",
                   describe(weight.scalar_type()));
}

at::DimVector grouped_shape(const Tensor& idx, at::IntArrayRef features_shape) {
  at::DimVector shape(idx.sizes());
  shape.push_back(features_shape.back());
  return shape;
}

at::DimVector interpolated_shape(const Tensor& idx, at::IntArrayRef features_shape) {
  at::DimVector shape(idx.sizes());
  shape.back() = features_shape.back();
  return shape;
}

// `idx` is contiguous and not empty.
Layout layout_of(const Tensor& idx, at::IntArrayRef features_shape, int64_t slots_per_query) {
  const bool is_padded = features_shape.size() == 3;
  const int64_t clouds = is_padded ? features_shape[0] : 1;
  return {
      {indices_of(idx), static_cast<int>(clouds),
       static_cast<int>(features_shape[is_padded ? 1 : 0]), static_cast<int>(idx.numel() / clouds)},
      static_cast<int>(slots_per_query),
      static_cast<int>(features_shape.back())};
}

Tensor contiguous_and_aligned(const Tensor& rows) {
  const Tensor packed = rows.contiguous();
  const bool is_misaligned =
      rows.size(-1) * rows.element_size() % grouping::kAlignment == 0 &&
      reinterpret_cast<uintptr_t>(packed.const_data_ptr()) % grouping::kAlignment != 0;
  return is_misaligned ? packed.clone() : packed;
}

}  // namespace

Tensor group(const Tensor& features, const Tensor& idx) {
  const Argument first{"features", features};
  check_features(first, first);
  check_indices(idx, features.sizes(), first);
  Tensor grouped = at::empty(grouped_shape(idx, features.sizes()), features.options());
  if (grouped.numel() == 0) return grouped;

  const Tensor rows = contiguous_and_aligned(features);
  const Tensor slots = idx.contiguous();
  dispatch_features(features, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    grouping::gather<F>(backend, layout_of(slots, features.sizes(), 1),
                        {rows.const_data_ptr<F>(), grouped.mutable_data_ptr<F>()});
  });
  return grouped;
}

Tensor interpolate(const Tensor& features, const Tensor& idx, const Tensor& weight) {
  const Argument first{"features", features};
  check_features(first, first);
  check_indices(idx, features.sizes(), first);
  check_has_neighbor_axis(idx, features.sizes());
  check_weight(weight, idx, first);
  Tensor interpolated = at::empty(interpolated_shape(idx, features.sizes()), features.options());
  if (interpolated.numel() == 0 || idx.numel() == 0) return interpolated.zero_();

  const Tensor rows = contiguous_and_aligned(features);
  const Tensor slots = idx.contiguous();
  const Tensor weights = weight.contiguous();
  dispatch_features(features, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    grouping::interpolate<F>(backend, layout_of(slots, features.sizes(), idx.size(-1)),
                             {rows.const_data_ptr<F>(), weights.const_data_ptr<Accumulator<F>>(),
                              interpolated.mutable_data_ptr<F>()});
  });
  return interpolated;
}

// The gradient of the features: of `interpolate`, or without `weight` of `group`.
Tensor group_backward(const Tensor& grad, const Tensor& idx, const MaybeTensor& weight,
                      at::IntArrayRef features_shape) {
  const Argument first{"grad", grad};
  check_features(first, first);
  check_indices(idx, features_shape, first);
  if (weight) {
    check_has_neighbor_axis(idx, features_shape);
    check_weight(*weight, idx, first);
  }
  check_shape(
      first, weight ? interpolated_shape(idx, features_shape) : grouped_shape(idx, features_shape));
  Tensor grad_features = at::empty(features_shape, grad.options());
  if (grad_features.numel() == 0 || idx.numel() == 0) return grad_features.zero_();

  const Tensor terms = contiguous_and_aligned(grad);
  const Tensor slots = idx.contiguous();
  const Tensor weights = weight ? weight->contiguous() : Tensor();
  dispatch_features(grad, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    grouping::scatter<F>(
        backend, layout_of(slots, features_shape, weight ? idx.size(-1) : 1),
        {terms.const_data_ptr<F>(), weight ? weights.const_data_ptr<Accumulator<F>>() : nullptr,
         grad_features.mutable_data_ptr<F>(), at::globalContext().deterministicAlgorithms()});
  });
  return grad_features;
}

Tensor interpolate_weight_backward(const Tensor& grad, const Tensor& features, const Tensor& idx) {
  const Argument first{"features", features};
  check_features(first, first);
  check_indices(idx, features.sizes(), first);
  check_has_neighbor_axis(idx, features.sizes());
  check_device({"grad", grad}, first);
  check_same_type({"grad", grad}, first);
  check_shape({"grad", grad}, interpolated_shape(idx, features.sizes()));
  Tensor grad_weight = at::empty(idx.sizes(), features.options().dtype(accumulator_type(features)));
  if (features.numel() == 0 || idx.numel() == 0) return grad_weight.zero_();

  const Tensor terms = contiguous_and_aligned(grad);
  const Tensor rows = contiguous_and_aligned(features);
  const Tensor slots = idx.contiguous();
  dispatch_features(features, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    grouping::dot_products<F>(backend, layout_of(slots, features.sizes(), idx.size(-1)),
                              {terms.const_data_ptr<F>(), rows.const_data_ptr<F>(),
                               grad_weight.mutable_data_ptr<Accumulator<F>>()});
  });
  return grad_weight;
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<group>(library, "group(Tensor features, Tensor idx) -> Tensor");
  define_op<interpolate>(library,
                         "interpolate(Tensor features, Tensor idx, Tensor weight) -> Tensor");
  define_op<group_backward>(
      library,
      "group_backward(Tensor grad, Tensor idx, Tensor? weight, SymInt[] features_shape) -> Tensor");
  define_op<interpolate_weight_backward>(
      library, "interpolate_weight_backward(Tensor grad, Tensor features, Tensor idx) -> Tensor");
}

}  // namespace pointops
