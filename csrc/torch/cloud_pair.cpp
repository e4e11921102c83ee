#include "torch/cloud_pair.h"

#include <algorithm>

#include "spatial/offsets.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

constexpr const char* kTransposeHint =
    ". Points go in rows: for (B, D, N) input, pass x.transpose(-1, -2)";

// A cloud of a few points with many dimensions is probably a transposed one.
bool looks_transposed(const at::Tensor& cloud) {
  return 0 < cloud.size(-2) && cloud.size(-2) <= 4 && cloud.size(-1) >= 64;
}

bool is_given(const std::optional<at::Tensor>& tensor) {
  return tensor.has_value() && tensor->defined();
}

bool is_same_memory(const std::optional<at::Tensor>& a, const std::optional<at::Tensor>& b) {
  if (!a || !b) return false;
  return a->defined() && b->defined() && a->is_alias_of(*b) && a->dtype() == b->dtype() &&
         a->storage_offset() == b->storage_offset() && a->sizes() == b->sizes() &&
         a->strides() == b->strides();
}

void check_points_shape(Argument argument) {
  const auto& [name, points] = argument;
  TORCH_CHECK_VALUE((points.dim() == 2 || points.dim() == 3) && points.size(-1) > 0, name,
                    " must have shape (B, N, D) or (N, D) with D >= 1, got ",
                    describe(points.sizes()));
}

void check_shapes(const at::Tensor& x, const at::Tensor& y) {
  check_points_shape({"x", x});
  const auto got = [&] {
    return c10::str(", got x of shape ", describe(x.sizes()), " and y of shape ",
                    describe(y.sizes()));
  };
  TORCH_CHECK_VALUE(y.dim() == x.dim(), "y must have shape ", x.dim() == 3 ? "(B, M, D)" : "(M, D)",
                    " to go with x", got());
  TORCH_CHECK_VALUE(x.dim() == 2 || x.size(0) == y.size(0), "x and y must have the same batch size",
                    got());
  const bool transpose_fits =
      x.size(-2) == y.size(-2) || x.size(-2) == y.size(-1) || x.size(-1) == y.size(-2);
  TORCH_CHECK_VALUE(x.size(-1) == y.size(-1), "x and y must have the same last dimension", got(),
                    transpose_fits ? kTransposeHint : "");
  warn_if_transposed({"x", x}, {"y", y});
}

void check_offsets_on_cpu(const char* name, const int64_t* offsets, int count, int64_t total) {
  TORCH_CHECK_VALUE(offsets[0] == 0 && offsets[count] == total, name,
                    " must rise from 0 to the number of points (", total, "), got ", offsets[0],
                    " to ", offsets[count]);
  const int64_t* end = offsets + count + 1;
  const int64_t* fall = std::is_sorted_until(offsets, end);
  TORCH_CHECK_VALUE(fall == end, name, " must rise from 0 to the number of points, got ", *fall,
                    " after ", fall[-1]);
}

at::Tensor checked_offsets(Argument argument, Argument points) {
  const char* name = argument.name;
  check_integer(argument, points);
  TORCH_CHECK_VALUE(points.tensor.dim() == 2, points.name, " must have shape (total, D) beside ",
                    name, ", got ", describe(points.tensor.sizes()));
  TORCH_CHECK_VALUE(argument.tensor.dim() == 1 && argument.tensor.size(0) > 0, name,
                    " must have shape (B + 1,), got ", describe(argument.tensor.sizes()));
  const int64_t total = points.tensor.size(0);
  check_count("points and clouds together", total + argument.tensor.size(0) - 1);

  at::Tensor offsets = argument.tensor.to(at::kLong).contiguous();
  const int64_t* values = offsets.const_data_ptr<int64_t>();
  const auto count = static_cast<int>(offsets.size(0) - 1);
  on_device(offsets.device(), [&](const auto& backend) {
    if constexpr (std::is_same_v<decltype(backend), const Cpu&>) {
      check_offsets_on_cpu(name, values, count, total);
    } else {
      assert_valid_offsets(backend, values, count, total);
    }
  });
  return offsets;
}

}  // namespace

void warn_if_transposed(Argument first, Argument second) {
  const auto& [x_name, x] = first;
  const auto& [y_name, y] = second;
  if (!looks_transposed(x) || !looks_transposed(y)) return;
  TORCH_WARN("pointops reads these clouds as ", x.size(-2), " points of ", x.size(-1),
             " dimensions, got ", x_name, " of shape ", describe(x.sizes()), " and ", y_name,
             " of shape ", describe(y.sizes()), kTransposeHint);
}

void check_counts(const at::Tensor& x, const at::Tensor& y, int64_t clouds) {
  check_count("dimensions", x.size(-1));
  check_count("clouds", clouds);
  check_count("points in a cloud", std::max(x.size(-2), y.size(-2)));
  check_count("points", (x.numel() + y.numel()) / x.size(-1));
}

at::Tensor checked_lengths(const char* name, const std::optional<at::Tensor>& lengths,
                           Argument cloud) {
  if (!lengths.has_value() || !lengths->defined()) return {};
  check_integer({name, *lengths}, cloud);
  const bool batched = cloud.tensor.dim() == 3;
  if (batched || lengths->dim() != 0) {
    check_shape({name, *lengths}, {batched ? cloud.tensor.size(0) : 1});
  }
  check_range_on_cpu({name, *lengths}, 0, cloud.tensor.size(-2));
  return lengths->to(at::kLong).contiguous();
}

CloudBatch checked_batch(Argument points, const std::optional<at::Tensor>& lengths,
                         const std::optional<at::Tensor>& offsets) {
  const at::Tensor& x = points.tensor;
  check_floating({points});
  check_points_shape(points);
  check_count("dimensions", x.size(-1));
  check_count("clouds", x.dim() == 3 ? x.size(0) : 1);
  check_count("points in a cloud", x.size(-2));
  check_count("points", x.numel() / x.size(-1));
  if (!is_given(offsets)) return {x.contiguous(), checked_lengths("lengths", lengths, points)};
  TORCH_CHECK_VALUE(!is_given(lengths), "a batch takes lengths or offsets, got both");
  return {x.contiguous(), {}, checked_offsets({"offsets", offsets.value_or(at::Tensor())}, points)};
}

CloudPair checked_pair(const at::Tensor& x, const at::Tensor& y,
                       const std::optional<at::Tensor>& x_lengths,
                       const std::optional<at::Tensor>& y_lengths,
                       const std::optional<at::Tensor>& x_offsets,
                       const std::optional<at::Tensor>& y_offsets) {
  check_floating({{"x", x}, {"y", y}});
  check_shapes(x, y);
  check_counts(x, y, x.dim() == 3 ? x.size(0) : 1);
  TORCH_CHECK_VALUE(
      is_given(x_offsets) == is_given(y_offsets), "x and y must both be packed or neither, got ",
      is_given(x_offsets) ? "x_offsets without y_offsets" : "y_offsets without x_offsets");
  CloudPair pair;
  // If y has the size of x and shares its lengths or offsets tensor, that is checked only once.
  const bool same_size = x.size(-2) == y.size(-2);
  if (is_given(x_offsets)) {
    TORCH_CHECK_VALUE(
        !is_given(x_lengths) && !is_given(y_lengths), "a packed batch takes no lengths, got ",
        is_given(x_lengths) ? "x_lengths beside x_offsets" : "y_lengths beside y_offsets");
    pair.x.offsets = checked_offsets({"x_offsets", x_offsets.value_or(at::Tensor())}, {"x", x});
    pair.y.offsets =
        same_size && is_same_memory(x_offsets, y_offsets)
            ? pair.x.offsets
            : checked_offsets({"y_offsets", y_offsets.value_or(at::Tensor())}, {"y", y});
    check_shape({"y_offsets", pair.y.offsets}, pair.x.offsets.sizes());
  } else {
    pair.x.lengths = checked_lengths("x_lengths", x_lengths, {"x", x});
    pair.y.lengths = same_size && is_same_memory(x_lengths, y_lengths)
                         ? pair.x.lengths
                         : checked_lengths("y_lengths", y_lengths, {"y", y});
  }
  pair.x.points = x.contiguous();
  pair.y.points = is_same_memory(x, y) ? pair.x.points : y.contiguous();
  return pair;
}

Reduction::Reduction(std::string_view name)
    : keeps_pairs_(name == "none"), averages_(name == "mean") {
  TORCH_CHECK_VALUE(keeps_pairs_ || averages_ || name == "sum",
                    "reduction must be 'mean', 'sum' or 'none', got '", name, "'");
}

at::Tensor Reduction::apply(const at::Tensor& losses) const {
  if (keeps_pairs_ || losses.dim() == 0) return losses;
  return averages_ && losses.numel() > 0 ? losses.mean() : losses.sum();
}

at::Tensor Reduction::broadcast(const at::Tensor& grad, const CloudBatch& clouds) const {
  check_floating({{"x", clouds.points}, {"grad", grad}});
  check_shape({"grad", grad}, keeps_pairs_ ? clouds.per_cloud() : at::DimVector{});
  return grad.expand({clouds.count()});
}

double Reduction::factor(const CloudBatch& clouds) const {
  return averages_ && clouds.count() > 0 ? 1.0 / static_cast<double>(clouds.count()) : 1.0;
}

}  // namespace pointops
