// The arguments that the ROI ops share.
#pragma once

#include "ops/roi/roi.h"
#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {

// Widens each side of a box in x and y, as in OpenPCDet.
constexpr double kRoiMargin = 1e-5;

inline roi::Reduce checked_reduce(std::string_view name) {
  using roi::Reduce;
  TORCH_CHECK_VALUE(name == "mean" || name == "sum" || name == "max",
                    "reduce must be 'mean', 'sum' or 'max', got '", name, "'");
  return name == "mean" ? Reduce::kMean : name == "sum" ? Reduce::kSum : Reduce::kMax;
}

// A point's gradient has a term for each region that holds it. With thousands of regions a float32
// sum could be off by 1e-4, so the terms are then summed in float64.
inline Tensor widened_for_many_regions(const Tensor& grad) {
  constexpr int64_t kManyRegions = 8192;
  return grad.size(0) > kManyRegions ? grad.to(at::kDouble) : grad;
}

// Checked, contiguous tensors that say which points belong to which region.
class RegionInputs {
 public:
  static RegionInputs from_boxes(const Tensor& xyz, const Tensor& boxes,
                                 const Tensor& batch_indices, double margin = kRoiMargin) {
    check_geometry(xyz, boxes);
    check_shape({"boxes", boxes}, "(R, 7)", {kAnySize, kBoxValues});
    RegionInputs inputs(xyz.size(0), xyz.size(1), boxes.size(0));
    inputs.set_batch_indices(batch_indices, {"xyz", xyz});
    inputs.set_geometry(xyz, boxes, margin);
    return inputs;
  }

  static RegionInputs from_boxes_by_scene(const Tensor& xyz, const Tensor& boxes) {
    check_geometry(xyz, boxes);
    check_shape({"boxes", boxes}, "(B, T, 7)", {xyz.size(0), kAnySize, kBoxValues});
    RegionInputs inputs(xyz.size(0), xyz.size(1), boxes.size(0) * boxes.size(1));
    inputs.set_geometry(xyz, boxes, kRoiMargin);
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
    return {layout_, xyz_.const_data_ptr<T>(), boxes_.const_data_ptr<T>(), static_cast<T>(margin_)};
  }

  // Calls `body` with the kernels' view of the regions: `roi::Mask` or `roi::Boxes`.
  template <typename Body>
  void visit(Body body) const {
    if (mask_.defined()) {
      return body(roi::Mask{layout_, static_cast<const uint8_t*>(mask_.const_data_ptr())});
    }
    visit_boxes(body);
  }

  // Calls `body` with `roi::Boxes`, for regions that are boxes.
  template <typename Body>
  void visit_boxes(Body body) const {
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

  void set_geometry(const Tensor& xyz, const Tensor& boxes, double margin) {
    xyz_ = xyz.contiguous();
    boxes_ = boxes.contiguous();
    margin_ = margin;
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
};

}  // namespace pointops
