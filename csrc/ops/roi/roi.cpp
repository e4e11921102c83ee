#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full_like.h>

#include "ops/roi/region_inputs.h"

namespace pointops {
namespace {

using roi::Reduce;

std::vector<int64_t> argmax_or_counts_shape(Reduce reduce, int64_t regions, int64_t channels) {
  if (reduce == Reduce::kMax) return {regions, channels};
  return {regions};
}

Tensors2 pool(const Tensor& features, const RegionInputs& inputs, Reduce reduce) {
  const roi::Layout& layout = inputs.layout();
  check_features({"features", features}, inputs.first_argument());
  check_shape({"features", features}, "(B, N, C)", {layout.scenes, layout.points, kAnySize});
  const int64_t channels = features.size(2);
  check_count("channels", channels);
  const Tensor contiguous = features.contiguous();
  const Tensor pooled = at::empty({layout.regions, channels}, features.options());
  const Tensor argmax_or_counts = at::empty(
      argmax_or_counts_shape(reduce, layout.regions, channels), features.options().dtype(at::kInt));
  dispatch_features(features, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    const roi::Pool<F> args{reduce, static_cast<int>(channels), contiguous.const_data_ptr<F>(),
                            pooled.mutable_data_ptr<F>(), argmax_or_counts.mutable_data_ptr<int>()};
    inputs.visit([&](const auto& source) { roi::pool(backend, source, args); });
  });
  return {pooled, argmax_or_counts};
}

Tensor pool_backward(const Tensor& grad, const Tensor& argmax_or_counts, const RegionInputs& inputs,
                     Reduce reduce) {
  const roi::Layout& layout = inputs.layout();
  check_features({"grad", grad}, inputs.first_argument());
  check_shape({"grad", grad}, "(R, C)", {layout.regions, kAnySize});
  const int64_t channels = grad.size(1);
  check_integer({"argmax_or_counts", argmax_or_counts}, inputs.first_argument());
  check_shape({"argmax_or_counts", argmax_or_counts},
              argmax_or_counts_shape(reduce, layout.regions, channels));
  const Tensor contiguous = widened_for_many_regions(grad).contiguous();
  const Tensor saved = argmax_or_counts.to(at::kInt).contiguous();
  const Tensor feature_grads =
      at::empty({layout.scenes, layout.points, channels}, contiguous.options());
  dispatch_features(contiguous, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    const roi::PoolBackward<F> args{reduce, static_cast<int>(channels),
                                    contiguous.const_data_ptr<F>(), saved.const_data_ptr<int>(),
                                    feature_grads.mutable_data_ptr<F>()};
    inputs.visit([&](const auto& source) { roi::pool_backward(backend, source, args); });
  });
  return feature_grads.to(grad.scalar_type());
}

// Pointnet2_PyTorch's regions are [w, d, h, theta, x, y, z], in half sizes, and include their
// boundary. Our boxes exclude their four sides, hence the step to the next larger float.
Tensor from_pointnet2_format(const Tensor& rois) {
  check_floating({{"rois", rois}});
  check_shape({"rois", rois}, "(R, 7)", {kAnySize, kBoxValues});
  const Tensor sides = rois.slice(1, 0, 2).abs();
  const Tensor closed = sides.nextafter(at::full_like(sides, kInfinity<double>));
  return at::cat({rois.slice(1, 4), closed.mul(2), rois.slice(1, 2, 3).mul(2), rois.slice(1, 3, 4)},
                 1);
}

}  // namespace

Tensor roi_mask(const Tensor& xyz, const Tensor& boxes, const Tensor& batch_indices, double margin,
                bool pointnet2_boxes) {
  const auto inputs = RegionInputs::from_boxes(
      xyz, pointnet2_boxes ? from_pointnet2_format(boxes) : boxes, batch_indices, margin);
  const Tensor mask = at::empty({boxes.size(0), xyz.size(1)}, xyz.options().dtype(at::kBool));
  dispatch(xyz, [&](const auto& backend, auto zero) {
    roi::write_mask(backend, inputs.boxes<decltype(zero)>(), mask.mutable_data_ptr<bool>());
  });
  return mask;
}

Tensor points_in_boxes(const Tensor& xyz, const Tensor& boxes) {
  const auto inputs = RegionInputs::from_boxes_by_scene(xyz, boxes);
  const Tensor first = at::empty({xyz.size(0), xyz.size(1)}, xyz.options().dtype(at::kLong));
  dispatch(xyz, [&](const auto& backend, auto zero) {
    roi::find_first_box(backend, inputs.boxes<decltype(zero)>(), first.mutable_data_ptr<int64_t>());
  });
  return first;
}

Tensors2 roi_points(const Tensor& xyz, const Tensor& boxes, const Tensor& batch_indices,
                    c10::SymInt max_points) {
  const auto inputs = RegionInputs::from_boxes(xyz, boxes, batch_indices);
  const int64_t slots = max_points.expect_int();
  TORCH_CHECK_VALUE(1 <= slots && slots <= kMaxCount, "max_points must lie in [1, ", kMaxCount,
                    "], got ", slots);
  check_result_size("max_points", {boxes.size(0), slots});
  const Tensor idx = at::empty({boxes.size(0), slots}, xyz.options().dtype(at::kLong));
  const Tensor counts = at::empty({boxes.size(0)}, idx.options());
  dispatch(xyz, [&](const auto& backend, auto zero) {
    roi::list_points(backend, inputs.boxes<decltype(zero)>(),
                     {static_cast<int>(slots), idx.mutable_data_ptr<int64_t>(),
                      counts.mutable_data_ptr<int64_t>()});
  });
  return {idx, counts};
}

Tensors2 roi_pool(const Tensor& features, const Tensor& xyz, const Tensor& boxes,
                  const Tensor& batch_indices, std::string_view reduce) {
  return pool(features, RegionInputs::from_boxes(xyz, boxes, batch_indices),
              checked_reduce(reduce));
}

Tensor roi_pool_backward(const Tensor& grad, const Tensor& argmax_or_counts, const Tensor& xyz,
                         const Tensor& boxes, const Tensor& batch_indices,
                         std::string_view reduce) {
  return pool_backward(grad, argmax_or_counts, RegionInputs::from_boxes(xyz, boxes, batch_indices),
                       checked_reduce(reduce));
}

Tensors2 mask_pool(const Tensor& features, const Tensor& mask, const Tensor& batch_indices,
                   std::string_view reduce) {
  check_shape({"features", features}, "(B, N, C)", {kAnySize, kAnySize, kAnySize});
  return pool(features, RegionInputs::from_mask(mask, batch_indices, features.size(0)),
              checked_reduce(reduce));
}

Tensor mask_pool_backward(const Tensor& grad, const Tensor& argmax_or_counts, const Tensor& mask,
                          const Tensor& batch_indices, c10::SymInt batch_size,
                          std::string_view reduce) {
  return pool_backward(grad, argmax_or_counts,
                       RegionInputs::from_mask(mask, batch_indices, batch_size.expect_int()),
                       checked_reduce(reduce));
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<roi_mask>(
      library, c10::str("roi_mask(Tensor xyz, Tensor boxes, Tensor batch_indices, float margin=",
                        kRoiMargin, ", bool pointnet2_boxes=False) -> Tensor"));
  define_op<points_in_boxes>(library, "points_in_boxes(Tensor xyz, Tensor boxes) -> Tensor");
  define_op<roi_points>(library,
                        "roi_points(Tensor xyz, Tensor boxes, Tensor batch_indices, "
                        "SymInt max_points) -> (Tensor, Tensor)");
  define_op<roi_pool>(library,
                      "roi_pool(Tensor features, Tensor xyz, Tensor boxes, Tensor batch_indices, "
                      "str reduce) -> (Tensor, Tensor)");
  define_op<roi_pool_backward>(
      library,
      "roi_pool_backward(Tensor grad, Tensor argmax_or_counts, Tensor xyz, Tensor "
      "boxes, Tensor batch_indices, str reduce) -> Tensor");
  define_op<mask_pool>(library,
                       "mask_pool(Tensor features, Tensor mask, Tensor batch_indices, str reduce) "
                       "-> (Tensor, Tensor)");
  define_op<mask_pool_backward>(
      library,
      "mask_pool_backward(Tensor grad, Tensor argmax_or_counts, Tensor mask, Tensor "
      "batch_indices, SymInt batch_size, str reduce) -> Tensor");
}

}  // namespace pointops
