#include "ops/boxes/boxes.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

bool is_bev(std::string_view mode) {
  TORCH_CHECK_VALUE(mode == "3d" || mode == "bev", "mode must be '3d' or 'bev', got '", mode, "'");
  return mode == "bev";
}

// The arguments of `box_iou`, checked, broadcast to the same scenes and contiguous.
class PairInputs {
 public:
  PairInputs(const Tensor& a, const Tensor& b, std::string_view mode, bool aligned)
      : own_axes_(aligned ? 1 : 2), is_bev_(is_bev(mode)) {
    check_floating({{"a", a}, {"b", b}});
    const auto of_a = scene_axes({"a", a});
    const auto of_b = scene_axes({"b", b});
    TORCH_CHECK_VALUE(at::are_expandable(of_a, of_b), "the ", aligned ? "shapes" : "batch shapes",
                      " of a and b must broadcast, got ", describe(a.sizes()), " and ",
                      describe(b.sizes()));
    scenes_ = at::infer_size(of_a, of_b);
    a_ = expanded(a);
    b_ = expanded(b);
  }

  const Tensor& a() const { return a_; }
  int64_t scenes() const { return c10::multiply_integers(scenes_); }
  int64_t rows() const { return own_axes_ == 1 ? 1 : a_.size(-2); }
  int64_t columns() const { return own_axes_ == 1 ? 1 : b_.size(-2); }

  std::vector<int64_t> result_shape() const {
    std::vector<int64_t> shape = scenes_;
    if (own_axes_ == 2) shape.insert(shape.end(), {rows(), columns()});
    return shape;
  }

  template <typename T>
  boxes::Pairs<T> view() const {
    return {a_.const_data_ptr<T>(),   b_.const_data_ptr<T>(),      static_cast<int>(scenes()),
            static_cast<int>(rows()), static_cast<int>(columns()), is_bev_};
  }

 private:
  at::IntArrayRef scene_axes(Argument argument) const {
    const auto sizes = argument.tensor.sizes();
    TORCH_CHECK_VALUE(sizes.size() >= own_axes_ && sizes.back() == kBoxValues, argument.name,
                      " must have shape (..., N, 7), got ", describe(sizes));
    return sizes.slice(0, sizes.size() - own_axes_);
  }

  Tensor expanded(const Tensor& boxes) const {
    std::vector<int64_t> shape = scenes_;
    shape.insert(shape.end(), boxes.sizes().end() - own_axes_, boxes.sizes().end());
    const Tensor view = boxes.sizes() == at::IntArrayRef(shape) ? boxes : boxes.expand(shape);
    check_count("boxes on each side", view.numel() / kBoxValues);
    return view.contiguous();
  }

  size_t own_axes_;  // Those of one scene's boxes.
  bool is_bev_;
  std::vector<int64_t> scenes_;
  Tensor a_, b_;
};

Tensor box_iou(const Tensor& a, const Tensor& b, std::string_view mode, bool aligned) {
  const PairInputs inputs(a, b, mode, aligned);
  const Tensor ious = at::empty(inputs.result_shape(), a.options());
  if (ious.numel() == 0) return ious;
  dispatch(a, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    boxes::write_ious(backend, inputs.view<T>(), ious.mutable_data_ptr<T>());
  });
  return ious;
}

// The gradient of a.
Tensor box_iou_backward(const Tensor& grad, const Tensor& a, const Tensor& b, std::string_view mode,
                        bool aligned) {
  const PairInputs inputs(a, b, mode, aligned);
  check_floating({{"a", a}, {"grad", grad}});
  check_shape({"grad", grad}, inputs.result_shape());
  if (grad.numel() == 0) return at::zeros(a.sizes(), a.options());
  const Tensor weights = grad.reshape({inputs.scenes(), inputs.rows(), inputs.columns()});
  const Tensor a_grads = at::empty(inputs.a().sizes(), a.options());
  dispatch(a, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    boxes::iou_backward<T>(backend, {inputs.view<T>(),
                                     weights.const_data_ptr<T>(),
                                     {weights.stride(0), weights.stride(1), weights.stride(2)},
                                     a_grads.mutable_data_ptr<T>()});
  });
  return a_grads.sum_to_size(a.sizes());
}

void check_detections(const Tensor& boxes, const Tensor& scores, const MaybeTensor& labels) {
  check_floating({{"boxes", boxes}});
  check_features({"scores", scores}, {"boxes", boxes});
  TORCH_CHECK_VALUE((boxes.dim() == 2 || boxes.dim() == 3) && boxes.size(-1) == kBoxValues,
                    "boxes must have shape (B, N, 7) or (N, 7), got ", describe(boxes.sizes()));
  check_shape({"scores", scores}, boxes.sizes().slice(0, boxes.dim() - 1));
  check_count("boxes", std::max(scores.numel(), boxes.size(0)));
  if (!labels) return;
  check_integer({"labels", *labels}, {"boxes", boxes});
  check_shape({"labels", *labels}, scores.sizes());
}

Tensors2 nms(const Tensor& boxes, const Tensor& scores, double threshold, const MaybeTensor& labels,
             std::optional<c10::SymInt> max_keep, std::optional<double> min_score,
             std::string_view mode) {
  check_detections(boxes, scores, labels);
  const bool bev = is_bev(mode);
  const int64_t scenes = boxes.dim() == 3 ? boxes.size(0) : 1;
  const int64_t count = boxes.size(-2);
  const int64_t slots = max_keep ? max_keep->expect_int() : count;
  double lowest = min_score.value_or(-kInfinity<double>);
  const int64_t max_slots = kMaxCount / std::max<int64_t>(scenes, 1);
  TORCH_CHECK_VALUE(threshold >= 0, "threshold must be 0 or more, got ", threshold);
  TORCH_CHECK_VALUE(!std::isnan(lowest), "min_score must be a number, got NaN");
  TORCH_CHECK_VALUE(0 <= slots && slots <= max_slots, "max_keep must lie in [0, ", max_slots,
                    "], got ", slots);

  auto shape = scores.sizes().vec();
  shape.back() = slots;
  const Tensor keep = at::empty(shape, boxes.options().dtype(at::kLong));
  shape.pop_back();
  const Tensor counts = at::empty(shape, keep.options());
  const bool is_empty = keep.numel() == 0 || count == 0;
  const bool has_wider_scores = scores.element_size() > boxes.element_size();
  const bool sorts =
      !boxes.is_cuda() || has_wider_scores || !boxes::ranks_by_counting(scenes, count);
  if (is_empty || sorts) {
    keep.fill_(-1);
    counts.zero_();
  }
  if (is_empty) return {keep, counts};

  Tensor ranked = scores.contiguous();
  const Tensor order = sorts ? ranked.argsort(/*stable=*/true, -1, /*descending=*/true) : Tensor();
  // Kernels read scores in the type of the boxes. Wider scores would lose bits, so they are sorted
  // and compared with min_score here. The others are compared with min_score in at least float32.
  if (has_wider_scores) {
    ranked = ranked.ge(lowest);
    lowest = 1;
  } else if (scores.scalar_type() != at::kDouble) {
    lowest = static_cast<float>(lowest);
  }
  ranked = ranked.to(boxes.scalar_type());
  const Tensor values = boxes.contiguous();
  const Tensor classes = labels ? labels->contiguous() : Tensor();
  dispatch(boxes, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    boxes::suppress<T>(
        backend, {values.const_data_ptr<T>(), ranked.const_data_ptr<T>(),
                  sorts ? order.const_data_ptr<int64_t>() : nullptr,
                  labels ? indices_of(classes) : Indices{}, static_cast<int>(scenes),
                  static_cast<int>(count), bev, static_cast<T>(threshold), static_cast<T>(lowest),
                  static_cast<int>(slots), keep.mutable_data_ptr<int64_t>(),
                  counts.mutable_data_ptr<int64_t>()});
  });
  return {keep, counts};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<box_iou>(library, "box_iou(Tensor a, Tensor b, str mode, bool aligned) -> Tensor");
  define_op<box_iou_backward>(
      library,
      "box_iou_backward(Tensor grad, Tensor a, Tensor b, str mode, bool aligned) -> Tensor");
  define_op<nms>(library,
                 "nms(Tensor boxes, Tensor scores, float threshold, Tensor? labels, "
                 "SymInt? max_keep, float? min_score, str mode) -> (Tensor, Tensor)");
}

}  // namespace pointops
