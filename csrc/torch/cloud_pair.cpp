#include "torch/cloud_pair.h"

namespace pointops {
namespace {

constexpr const char* kTransposeHint =
    ". Points go in rows: for (B, D, N) input, pass x.transpose(-1, -2)";

// Few points of many dimensions are more likely many points, transposed.
bool looks_transposed(const at::Tensor& cloud) {
  return 0 < cloud.size(-2) && cloud.size(-2) <= 4 && cloud.size(-1) >= 64;
}

void check_shapes(const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK_VALUE((x.dim() == 2 || x.dim() == 3) && x.size(-1) > 0,
                    "x must have shape (B, N, D) or (N, D) with D >= 1, got ", describe(x.sizes()));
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
  if (looks_transposed(x) && looks_transposed(y)) {
    TORCH_WARN("pointops reads these clouds as ", x.size(-2), " points of ", x.size(-1),
               " dimensions", got(), kTransposeHint);
  }
}

}  // namespace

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

CloudPair checked_pair(const at::Tensor& x, const at::Tensor& y,
                       const std::optional<at::Tensor>& x_lengths,
                       const std::optional<at::Tensor>& y_lengths) {
  check_floating({{"x", x}, {"y", y}});
  check_shapes(x, y);
  check_counts(x, y, x.dim() == 3 ? x.size(0) : 1);
  return {{x.contiguous(), checked_lengths("x_lengths", x_lengths, {"x", x})},
          {y.contiguous(), checked_lengths("y_lengths", y_lengths, {"y", y})}};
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

at::Tensor Reduction::spread(const at::Tensor& grad, const CloudBatch& clouds) const {
  check_floating({{"x", clouds.points}, {"grad", grad}});
  check_shape({"grad", grad}, keeps_pairs_ ? clouds.per_cloud() : at::IntArrayRef{});
  return grad.expand({clouds.count()});
}

double Reduction::factor(const CloudBatch& clouds) const {
  return averages_ && clouds.count() > 0 ? 1.0 / static_cast<double>(clouds.count()) : 1.0;
}

}  // namespace pointops
