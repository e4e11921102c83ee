#include "ops/roi/roi.h"

#include <ATen/ops/empty.h>

#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

using roi::Reduce;

// Widens each side of a box in x and y, as in OpenPCDet.
constexpr double kRoiMargin = 1e-5;

Reduce checked_reduce(std::string_view name) {
  TORCH_CHECK_VALUE(name == "mean" || name == "sum" || name == "max",
                    "reduce must be 'mean', 'sum' or 'max', got '", name, "'");
  return name == "mean" ? Reduce::kMean : name == "sum" ? Reduce::kSum : Reduce::kMax;
}

// Checked, contiguous tensors that say which points belong to which region.
class RegionInputs {
 public:
  static RegionInputs from_boxes(const Tensor& xyz, const Tensor& boxes,
                                 const Tensor& batch_indices, double margin = kRoiMargin,
                                 bool pointnet2 = false) {
    check_geometry(xyz, boxes);
    check_shape({"boxes", boxes}, "(R, 7)", {kAnySize, kBoxValues});
    RegionInputs inputs(xyz.size(0), xyz.size(1), boxes.size(0));
    inputs.set_batch_indices(batch_indices, {"xyz", xyz});
    inputs.set_geometry(xyz, boxes, margin, pointnet2);
    return inputs;
  }

  static RegionInputs from_boxes_by_scene(const Tensor& xyz, const Tensor& boxes) {
    check_geometry(xyz, boxes);
    check_shape({"boxes", boxes}, "(B, T, 7)", {xyz.size(0), kAnySize, kBoxValues});
    RegionInputs inputs(xyz.size(0), xyz.size(1), boxes.size(0) * boxes.size(1));
    inputs.set_geometry(xyz, boxes, kRoiMargin, false);
    return inputs;
  }

  static RegionInputs from_mask(const Tensor& mask, const Tensor& batch_indices, int64_t scenes) {
    check_device({"mask", mask}, {"mask", mask});
    TORCH_CHECK_TYPE(mask.scalar_type() == at::kBool || mask.scalar_type() == at::kByte,
                     "mask must be torch.bool or torch.uint8, got ", describe(mask.scalar_type()));
    check_shape({"mask", mask}, "(R, N)", {kAnySize, kAnySize});
    RegionInputs inputs(scenes, mask.size(1), mask.size(0));
    inputs.set_batch_indices(batch_indices, {"mask", mask});
    inputs.mask_ = mask.contiguous();
    return inputs;
  }

  const roi::Layout& layout() const { return layout_; }

  template <typename T>
  roi::Boxes<T> boxes() const {
    return {layout_, xyz_.const_data_ptr<T>(), boxes_.const_data_ptr<T>(), static_cast<T>(margin_),
            pointnet2_};
  }

  // Calls `body` with the kernels' view of the regions: `roi::Mask` or `roi::Boxes`.
  template <typename Body>
  void visit(Body body) const {
    if (mask_.defined()) {
      return body(roi::Mask{layout_, static_cast<const uint8_t*>(mask_.const_data_ptr())});
    }
    with_coordinate_type(xyz_, [&](auto zero) { body(boxes<decltype(zero)>()); });
  }

  // The argument whose device the others must share.
  Argument first_argument() const {
    return mask_.defined() ? Argument{"mask", mask_} : Argument{"xyz", xyz_};
  }

 private:
  RegionInputs(int64_t scenes, int64_t points, int64_t regions)
      : layout_{static_cast<int>(scenes), static_cast<int>(points), static_cast<int>(regions), {}} {
    check_count("scenes", scenes);
    check_count("points", std::max<int64_t>(scenes, 1) * points);
    check_count("boxes", regions);
  }

  static void check_geometry(const Tensor& xyz, const Tensor& boxes) {
    check_floating({{"xyz", xyz}, {"boxes", boxes}});
    const bool transposed = xyz.dim() == 3 && xyz.size(1) == 3 && xyz.size(2) != 3;
    TORCH_CHECK_VALUE(!transposed, "xyz must have shape (B, N, 3), got ", describe(xyz.sizes()),
                      ". For (B, 3, N) input, pass xyz.transpose(1, 2)");
    check_shape({"xyz", xyz}, "(B, N, 3)", {kAnySize, kAnySize, 3});
  }

  void set_geometry(const Tensor& xyz, const Tensor& boxes, double margin, bool pointnet2) {
    xyz_ = xyz.contiguous();
    boxes_ = boxes.contiguous();
    margin_ = margin;
    pointnet2_ = pointnet2;
  }

  void set_batch_indices(const Tensor& indices, Argument first) {
    check_integer({"batch_indices", indices}, first);
    check_shape({"batch_indices", indices}, {layout_.regions});
    check_range_on_cpu({"batch_indices", indices}, 0, layout_.scenes - 1);
    batch_indices_ = indices.contiguous();
    layout_.batch_indices = indices_of(batch_indices_);
  }

  roi::Layout layout_;
  Tensor batch_indices_, mask_, xyz_, boxes_;
  double margin_ = 0;
  bool pointnet2_ = false;
};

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
  const Tensor contiguous = grad.contiguous();
  const Tensor saved = argmax_or_counts.to(at::kInt).contiguous();
  const Tensor feature_grads = at::empty({layout.scenes, layout.points, channels}, grad.options());
  dispatch_features(grad, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    const roi::PoolBackward<F> args{reduce, static_cast<int>(channels),
                                    contiguous.const_data_ptr<F>(), saved.const_data_ptr<int>(),
                                    feature_grads.mutable_data_ptr<F>()};
    inputs.visit([&](const auto& source) { roi::pool_backward(backend, source, args); });
  });
  return feature_grads;
}

}  // namespace

Tensor roi_mask(const Tensor& xyz, const Tensor& boxes, const Tensor& batch_indices, double margin,
                bool pointnet2_boxes) {
  const auto inputs = RegionInputs::from_boxes(xyz, boxes, batch_indices, margin, pointnet2_boxes);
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
