#include "ops/chamfer/chamfer.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include "torch/checks.h"
#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

using chamfer::Metric;

Norm checked_norm(int64_t norm) {
  TORCH_CHECK_VALUE(norm == 1 || norm == 2, "norm must be 1 or 2, got ", norm);
  return norm == 1 ? Norm::kManhattan : Norm::kSquared;
}

// The results of one direction. Those left undefined are not computed.
struct NeighborTensors {
  Tensor distances, indices, routes;

  static NeighborTensors without_indices(const CloudBatch& queries) {
    const auto options = queries.points.options();
    return {at::empty(queries.per_point(), options), Tensor(),
            at::empty(queries.per_point(), options.dtype(at::kInt))};
  }

  static NeighborTensors with_indices(const CloudBatch& queries) {
    NeighborTensors neighbors = without_indices(queries);
    neighbors.indices = at::empty(queries.per_point(), queries.points.options().dtype(at::kLong));
    return neighbors;
  }

  template <typename T>
  Direction<T> view(const CloudBatch& queries, const CloudBatch& targets) const {
    return {
        queries.view<T>(),
        targets.view<T>(),
        {data_or_null<T>(distances), data_or_null<int64_t>(indices), data_or_null<int>(routes)}};
  }
};

void search(const CloudPair& pair, Norm norm, const NeighborTensors& of_x,
            const NeighborTensors& of_y) {
  dispatch(pair.x.points, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const NearestSearch<T> search{{of_x.view<T>(pair.x, pair.y), of_y.view<T>(pair.y, pair.x)},
                                  of_y.routes.defined() ? 2 : 1,
                                  norm};
    prepare_nearest(backend, search)(backend, search);
  });
}

// What flows back into one direction: a (B, N) view of weights, and the routes that they take.
struct Upstream {
  Tensor weights, routes;
};

Tensor checked_routes(const Tensor& routes, const CloudBatch& queries, const CloudBatch& targets) {
  check_integer({"routes", routes}, {"x", queries.points});
  check_shape({"routes", routes}, queries.per_point());
  const int64_t capacity = targets.capacity();
  check_range_on_cpu({"routes", routes}, capacity > 0 ? non_finite(0) : kNoNeighbor, capacity - 1);
  return routes.to(at::kInt).contiguous();
}

Upstream per_distance(const Tensor& grad, const Tensor& routes, const CloudBatch& queries,
                      const CloudBatch& targets) {
  check_floating({{"x", queries.points}, {"grad", grad}});
  check_shape({"grad", grad}, queries.per_point());
  return {grad.dim() == 1 ? grad.unsqueeze(0) : grad, checked_routes(routes, queries, targets)};
}

// `loss_factor` is given when the weights are those of whole pairs' losses.
Tensors2 backward(const CloudPair& pair, const Upstream& of_x, const Upstream& of_y, Metric metric,
                  std::optional<double> loss_factor = std::nullopt) {
  if (pair.x.points.is_cuda())
    at::globalContext().alertNotDeterministic("pointops::chamfer_backward");
  const Tensor grad_x = at::empty(pair.x.points.sizes(), pair.x.points.options());
  const Tensor grad_y = at::empty(pair.y.points.sizes(), pair.y.points.options());
  dispatch(grad_x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const auto pull = [&](const Upstream& upstream, const CloudBatch& queries,
                          const CloudBatch& targets, const Tensor& own, const Tensor& other) {
      const bool searched = upstream.routes.defined();
      return chamfer::Pull<T>{queries.view<T>(),
                              targets.view<T>(),
                              searched ? upstream.routes.const_data_ptr<int>() : nullptr,
                              searched ? upstream.weights.const_data_ptr<T>() : nullptr,
                              searched ? upstream.weights.stride(0) : 0,
                              searched && !loss_factor ? upstream.weights.stride(1) : 0,
                              static_cast<T>(loss_factor.value_or(1)),
                              loss_factor.has_value(),
                              metric,
                              own.mutable_data_ptr<T>(),
                              other.mutable_data_ptr<T>()};
    };
    chamfer::backward(backend, pull(of_x, pair.x, pair.y, grad_x, grad_y),
                      pull(of_y, pair.y, pair.x, grad_y, grad_x));
  });
  return {grad_x, grad_y};
}

}  // namespace

Tensors3 nearest_neighbor(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                          const MaybeTensor& y_lengths, int64_t norm) {
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths);
  const auto of_x = NeighborTensors::with_indices(pair.x);
  search(pair, checked_norm(norm), of_x, {});
  return {of_x.distances, of_x.indices, of_x.routes};
}

Tensors6 chamfer_neighbors(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                           const MaybeTensor& y_lengths, int64_t norm) {
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths);
  const auto of_x = NeighborTensors::with_indices(pair.x);
  const auto of_y = NeighborTensors::with_indices(pair.y);
  search(pair, checked_norm(norm), of_x, of_y);
  return {of_x.distances, of_y.distances, of_x.indices, of_y.indices, of_x.routes, of_y.routes};
}

Tensors2 neighbors_backward(const Tensor& grad1, const MaybeTensor& grad2, const Tensor& x,
                            const Tensor& y, const Tensor& routes1, const MaybeTensor& routes2,
                            int64_t norm) {
  const CloudPair pair = checked_pair(x, y);
  return backward(pair, per_distance(grad1, routes1, pair.x, pair.y),
                  grad2 && routes2 ? per_distance(*grad2, *routes2, pair.y, pair.x) : Upstream{},
                  checked_norm(norm) == Norm::kManhattan ? Metric::kManhattan : Metric::kSquared);
}

Tensors3 chamfer_distance(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                          const MaybeTensor& y_lengths, bool squared, std::string_view reduction) {
  const Reduction over_batch(reduction);
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths);
  const auto of_x = NeighborTensors::without_indices(pair.x);
  const auto of_y = NeighborTensors::without_indices(pair.y);
  search(pair, Norm::kSquared, of_x, of_y);
  const Tensor losses = at::empty(pair.x.per_cloud(), x.options());
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    chamfer::average<T>(backend, {{of_x.view<T>(pair.x, pair.y), of_y.view<T>(pair.y, pair.x)},
                                  squared,
                                  losses.mutable_data_ptr<T>()});
  });
  return {over_batch.apply(losses), of_x.routes, of_y.routes};
}

Tensors2 chamfer_distance_backward(const Tensor& grad, const Tensor& x, const Tensor& y,
                                   const MaybeTensor& x_lengths, const MaybeTensor& y_lengths,
                                   const Tensor& routes1, const Tensor& routes2, bool squared,
                                   std::string_view reduction) {
  const Reduction over_batch(reduction);
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths);
  const Tensor weights = over_batch.spread(grad, pair.x);
  return backward(pair, {weights, checked_routes(routes1, pair.x, pair.y)},
                  {weights, checked_routes(routes2, pair.y, pair.x)},
                  squared ? Metric::kSquared : Metric::kEuclidean, over_batch.factor(pair.x));
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<nearest_neighbor>(library,
                              "nearest_neighbor(Tensor x, Tensor y, Tensor? x_lengths, Tensor? "
                              "y_lengths, int norm) -> (Tensor, Tensor, Tensor)");
  define_op<chamfer_neighbors>(
      library,
      "chamfer_neighbors(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, int norm) -> "
      "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
  define_op<neighbors_backward>(
      library,
      "neighbors_backward(Tensor grad1, Tensor? grad2, Tensor x, Tensor y, Tensor routes1, Tensor? "
      "routes2, int norm) -> (Tensor, Tensor)");
  define_op<chamfer_distance>(
      library,
      "chamfer_distance(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, bool squared, "
      "str reduction) -> (Tensor, Tensor, Tensor)");
  define_op<chamfer_distance_backward>(
      library,
      "chamfer_distance_backward(Tensor grad, Tensor x, Tensor y, Tensor? x_lengths, Tensor? "
      "y_lengths, Tensor routes1, Tensor routes2, bool squared, str reduction) -> (Tensor, "
      "Tensor)");
}

}  // namespace pointops
