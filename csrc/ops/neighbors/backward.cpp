// The backward pass of every op that returns distances to neighbours.

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include "ops/neighbors/neighbors.h"
#include "torch/checks.h"

namespace pointops {
namespace {

// `grad` is (..., N) for one neighbour, and (..., N, k) for k.
Upstream checked_upstream(const Tensor& grad, const Tensor& saved_indices,
                          const CloudBatch& queries, const CloudBatch& targets) {
  check_floating({{"x", queries.points}, {"grad", grad}});
  const bool has_k = grad.dim() == queries.points.dim();
  at::DimVector shape(queries.per_point());
  if (has_k) shape.push_back(grad.size(-1));
  check_shape({"grad", grad}, shape);
  check_count("neighbours", grad.size(-1));
  return {queries.points.dim() == 2 ? grad.unsqueeze(0) : grad,
          checked_saved_indices(saved_indices, shape, targets)};
}

// A packed batch needs no offsets here: its indices are rows, as those of a single cloud are.
Tensors2 neighbors_backward(const Tensor& grad1, const MaybeTensor& grad2, const Tensor& x,
                            const Tensor& y, const Tensor& saved_idx1,
                            const MaybeTensor& saved_idx2, int64_t norm) {
  const CloudPair pair = checked_pair(x, y);
  return distance_gradients(
      pair, checked_upstream(grad1, saved_idx1, pair.x, pair.y),
      grad2 && saved_idx2 ? checked_upstream(*grad2, *saved_idx2, pair.y, pair.x) : Upstream{},
      checked_norm(norm) == Norm::kManhattan ? Metric::kManhattan : Metric::kSquared);
}

template <typename T>
Weights<T> weights_of(const Tensor& weights, std::optional<double> loss_factor) {
  const auto stride = [&](int axis) { return axis < weights.dim() ? weights.stride(axis) : 0; };
  return {weights.const_data_ptr<T>(),
          stride(0),
          stride(1),
          stride(2),
          static_cast<T>(loss_factor.value_or(1)),
          loss_factor.has_value()};
}

}  // namespace

Tensor checked_saved_indices(const Tensor& saved_indices, at::IntArrayRef shape,
                             const CloudBatch& targets) {
  const Argument argument{"saved_idx", saved_indices};
  check_integer(argument, {"x", targets.points});
  check_shape(argument, shape);
  const auto last = static_cast<int>(targets.capacity() - 1);
  check_range_on_cpu(argument, non_finite(last), last);
  return saved_indices.to(at::kInt).contiguous();
}

Tensors2 distance_gradients(const CloudPair& pair, const Upstream& of_x, const Upstream& of_y,
                            Metric metric, std::optional<double> loss_factor) {
  const Tensor grad_x = at::empty(pair.x.points.sizes(), pair.x.points.options());
  const Tensor grad_y = at::empty(pair.y.points.sizes(), pair.y.points.options());
  dispatch(grad_x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const auto direction = [&](const Upstream& upstream, const CloudBatch& queries,
                               const CloudBatch& targets, const Tensor& query_grads,
                               const Tensor& target_grads) {
      DistanceGradient<T> gradient{queries.view<T>(), targets.view<T>(), metric,
                                   query_grads.mutable_data_ptr<T>(),
                                   target_grads.mutable_data_ptr<T>()};
      const Tensor& saved = upstream.saved_indices;
      if (!saved.defined()) return gradient;
      gradient.k = saved.dim() == queries.points.dim() ? static_cast<int>(saved.size(-1)) : 1;
      gradient.saved_indices = saved.const_data_ptr<int>();
      gradient.weights = weights_of<T>(upstream.weights, loss_factor);
      if (metric == Metric::kGaussian) {
        gradient.gaussian_weights = upstream.gaussian_weights.const_data_ptr<T>();
        gradient.alpha = static_cast<T>(upstream.alpha);
      }
      return gradient;
    };
    backpropagate<T>(backend,
                     {direction(of_x, pair.x, pair.y, grad_x, grad_y),
                      direction(of_y, pair.y, pair.x, grad_y, grad_x)},
                     at::globalContext().deterministicAlgorithms());
  });
  return {grad_x, grad_y};
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<neighbors_backward>(
      library,
      "neighbors_backward(Tensor grad1, Tensor? grad2, Tensor x, Tensor y, Tensor saved_idx1, "
      "Tensor? saved_idx2, int norm) -> (Tensor, Tensor)");
}

}  // namespace pointops
