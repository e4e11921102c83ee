#include "ops/emd/transport/transport.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

void check_weights_on_cpu(const char* name, const double* weights, const Clouds<void>& clouds) {
  for (int cloud = 0; cloud < clouds.count; ++cloud) {
    const double* begin = weights + clouds.padded_slot(cloud, 0);
    const double* end = begin + clouds.length(cloud);
    const double* negative =
        std::find_if(begin, end, [](double weight) { return weight < 0 && std::isfinite(weight); });
    TORCH_CHECK_VALUE(negative == end, name, " must not be negative, got ", *negative);
    TORCH_CHECK_VALUE(begin == end || std::count(begin, end, 0.0) < end - begin, name,
                      " must not all be 0 in a cloud, got that in cloud ", cloud);
  }
}

Clouds<void> view_of(const CloudBatch& batch) {
  return batch.points.scalar_type() == at::kFloat ? transport::untyped(batch.view<float>())
                                                  : transport::untyped(batch.view<double>());
}

// As contiguous float64, or undefined.
Tensor checked_weights(const char* name, const MaybeTensor& weights, Argument cloud,
                       const CloudBatch& batch) {
  if (!weights.has_value() || !weights->defined()) return {};
  check_features({name, *weights}, cloud);
  check_shape({name, *weights}, batch.per_point());
  Tensor checked = weights->to(at::kDouble).contiguous();
  if (checked.is_cpu()) {
    check_weights_on_cpu(name, checked.const_data_ptr<double>(), view_of(batch));
  }
  return checked;
}

const double* data_or_uniform(const Tensor& weights) {
  return weights.defined() ? weights.const_data_ptr<double>() : nullptr;
}

}  // namespace

void transport::check_size(int64_t points, int64_t dims) {
  TORCH_CHECK_VALUE(points <= kMaxPoints, "a certified solver takes at most ", kMaxPoints,
                    " points in a cloud, got ", points);
  check_count("coordinates in a cloud", round_up(points, 1024) * (dims + 1));
}

// Returns the costs, the lower bounds, whether each pair converged, the plan's sources, targets and
// masses, and the two potentials.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> certified_transport(
    const Tensor& x, const Tensor& y, const MaybeTensor& x_weights, const MaybeTensor& y_weights,
    const MaybeTensor& x_lengths, const MaybeTensor& y_lengths, bool squared, double tolerance,
    bool proven_only) {
  check_tolerance(tolerance);
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths);
  transport::check_size(std::max(pair.x.capacity(), pair.y.capacity()), x.size(-1));
  const Tensor x_checked = checked_weights("x_weights", x_weights, {"x", x}, pair.x);
  const Tensor y_checked = checked_weights("y_weights", y_weights, {"y", y}, pair.y);

  const auto empty = [&](at::IntArrayRef shape, at::ScalarType type = at::kDouble) {
    return at::empty(shape, x.options().dtype(type));
  };
  at::DimVector per_slot = pair.x.per_cloud();
  per_slot.push_back(transport::kPlanSlotsPerPoint * (pair.x.capacity() + pair.y.capacity()));
  const Tensor costs = empty(pair.x.per_cloud(), x.scalar_type());
  const Tensor lower_bounds = empty(pair.x.per_cloud(), x.scalar_type());
  const Tensor converged = empty(pair.x.per_cloud(), at::kBool);
  const Tensor sources = empty(per_slot, at::kLong);
  const Tensor targets = empty(per_slot, at::kLong);
  const Tensor masses = empty(per_slot);
  const Tensor x_potentials = empty(pair.x.per_point());
  const Tensor y_potentials = empty(pair.y.per_point());
  const transport::Problem problem{
      x.scalar_type() == at::kFloat,
      {view_of(pair.x), view_of(pair.y)},
      {data_or_uniform(x_checked), data_or_uniform(y_checked)},
      squared,
      tolerance,
      proven_only,
      costs.mutable_data_ptr(),
      lower_bounds.mutable_data_ptr(),
      converged.mutable_data_ptr<bool>(),
      {sources.mutable_data_ptr<int64_t>(), targets.mutable_data_ptr<int64_t>()},
      masses.mutable_data_ptr<double>(),
      {x_potentials.mutable_data_ptr<double>(), y_potentials.mutable_data_ptr<double>()}};
  on_device(x.device(), [&](const auto& backend) { transport::solve(backend, problem); });
  return {costs, lower_bounds, converged, sources, targets, masses, x_potentials, y_potentials};
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<certified_transport>(
      library,
      "certified_transport(Tensor x, Tensor y, Tensor? x_weights, Tensor? y_weights, Tensor? "
      "x_lengths, Tensor? y_lengths, bool squared, float tolerance, bool proven_only=False) -> "
      "(Tensor, "
      "Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
}

}  // namespace pointops
