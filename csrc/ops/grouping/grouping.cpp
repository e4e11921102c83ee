#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include "ops/grouping/arguments.h"

namespace pointops::grouping {
namespace {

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

// Calls `body` with the unsigned integer of the size of an element.
template <typename Body>
void with_element_size(const Tensor& like, Body&& body) {
  if (like.element_size() == 1) return body(uint8_t{});
  if (like.element_size() == 2) return body(uint16_t{});
  if (like.element_size() == 4) return body(uint32_t{});
  body(uint64_t{});
}

Tensor group(const Tensor& features, const Tensor& idx) {
  const Argument first{"features", features};
  check_device(first, first);
  if (!at::isIntegralType(features.scalar_type(), /*includeBool=*/true))
    check_features(first, first);
  check_indices(idx, features.sizes(), first);
  Tensor grouped = at::empty(grouped_shape(idx, features.sizes()), features.options());
  if (grouped.numel() == 0) return grouped;

  const Tensor rows = contiguous_and_aligned(features);
  const Tensor slots = idx.contiguous();
  on_device(features.device(), [&](const auto& backend) {
    with_element_size(features, [&](auto zero) {
      using F = decltype(zero);
      gather<F>(backend, layout_of(slots, features.sizes(), 1),
                {static_cast<const F*>(rows.const_data_ptr()),
                 static_cast<F*>(grouped.mutable_data_ptr())});
    });
  });
  return grouped;
}

Tensor interpolate_features(const Tensor& features, const Tensor& idx, const Tensor& weight) {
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
    interpolate<F>(backend, layout_of(slots, features.sizes(), idx.size(-1)),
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
    add_to_rows<F>(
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
    dot_products<F>(backend, layout_of(slots, features.sizes(), idx.size(-1)),
                    {terms.const_data_ptr<F>(), rows.const_data_ptr<F>(),
                     grad_weight.mutable_data_ptr<Accumulator<F>>()});
  });
  return grad_weight;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<group>(library, "group(Tensor features, Tensor idx) -> Tensor");
  define_op<interpolate_features>(
      library, "interpolate(Tensor features, Tensor idx, Tensor weight) -> Tensor");
  define_op<group_backward>(
      library,
      "group_backward(Tensor grad, Tensor idx, Tensor? weight, SymInt[] features_shape) -> Tensor");
  define_op<interpolate_weight_backward>(
      library, "interpolate_weight_backward(Tensor grad, Tensor features, Tensor idx) -> Tensor");
}

}  // namespace pointops::grouping
