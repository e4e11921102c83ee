#include "ops/chamfer/chamfer.h"

#include <ATen/ops/empty.h>

#include "ops/neighbors/neighbors.h"
#include "torch/checks.h"

namespace pointops {
namespace {

Tensors6 chamfer_neighbors(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                           const MaybeTensor& y_lengths, int64_t norm, const MaybeTensor& x_offsets,
                           const MaybeTensor& y_offsets) {
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths, x_offsets, y_offsets);
  const auto of_x = NeighborTensors::with_indices(pair.x);
  const auto of_y = NeighborTensors::with_indices(pair.y);
  find_nearest(pair, checked_norm(norm), of_x, of_y);
  return {of_x.distances, of_y.distances,     of_x.indices,
          of_y.indices,   of_x.saved_indices, of_y.saved_indices};
}

// The last two arguments serve the metrics. With one direction, y's saved indices are empty.
Tensors3 chamfer_distance(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                          const MaybeTensor& y_lengths, bool squared, std::string_view reduction,
                          const MaybeTensor& x_offsets, const MaybeTensor& y_offsets,
                          bool bidirectional, bool halved, bool nan_if_empty) {
  const Reduction over_batch(reduction);
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths, x_offsets, y_offsets);
  const auto of_x = NeighborTensors::without_indices(pair.x);
  const auto of_y = bidirectional
                        ? NeighborTensors::without_indices(pair.y)
                        : NeighborTensors{{}, {}, at::empty({0}, of_x.saved_indices.options())};
  find_nearest(pair, Norm::kSquared, of_x, of_y);
  const bool is_reduced = reduction != "none";
  const Tensor result = at::empty(is_reduced ? at::DimVector{} : pair.x.per_cloud(), x.options());
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const auto pairs = static_cast<int>(pair.x.count());
    T* const results = result.mutable_data_ptr<T>();
    T* const losses = is_reduced && pairs != 1 ? backend.scratch.template take<T>(pairs) : results;
    chamfer::average<T>(backend, {{of_x.view<T>(pair.x, pair.y), of_y.view<T>(pair.y, pair.x)},
                                  squared,
                                  losses,
                                  bidirectional ? 2 : 1,
                                  halved ? 0.5 : 1,
                                  nan_if_empty});
    if (losses == results) return;
    // ATen's mean would take the host longer than this launch.
    const chamfer::PointValues<T> batch{{nullptr, nullptr, 1, pairs, 1}, losses};
    chamfer::reduce<T>(backend, {{batch, batch},
                                 1,
                                 chamfer::Statistic::kMean,
                                 results,
                                 0,
                                 over_batch.factor(pair.x) * pairs});
  });
  return {result, of_x.saved_indices, of_y.saved_indices};
}

Tensors2 chamfer_distance_backward(const Tensor& grad, const Tensor& x, const Tensor& y,
                                   const MaybeTensor& x_lengths, const MaybeTensor& y_lengths,
                                   const MaybeTensor& x_offsets, const MaybeTensor& y_offsets,
                                   const Tensor& saved_idx1, const Tensor& saved_idx2, bool squared,
                                   std::string_view reduction, bool bidirectional, bool halved) {
  const Reduction over_batch(reduction);
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths, x_offsets, y_offsets);
  const Tensor weights = over_batch.broadcast(grad, pair.x);
  return distance_gradients(
      pair, {weights, checked_saved_indices(saved_idx1, pair.x.per_point(), pair.y)},
      bidirectional
          ? Upstream{weights, checked_saved_indices(saved_idx2, pair.y.per_point(), pair.x)}
          : Upstream{},
      squared ? Metric::kSquared : Metric::kEuclidean,
      over_batch.factor(pair.x) * (halved ? 0.5 : 1));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<chamfer_neighbors>(
      library,
      "chamfer_neighbors(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, int norm, "
      "Tensor? x_offsets=None, Tensor? y_offsets=None) "
      "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
  define_op<chamfer_distance>(
      library,
      "chamfer_distance(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, bool squared, "
      "str reduction, Tensor? x_offsets=None, Tensor? y_offsets=None, bool bidirectional=True, "
      "bool halved=False, bool nan_if_empty=False) -> (Tensor, Tensor, Tensor)");
  define_op<chamfer_distance_backward>(
      library,
      "chamfer_distance_backward(Tensor grad, Tensor x, Tensor y, Tensor? x_lengths, "
      "Tensor? y_lengths, Tensor? x_offsets, Tensor? y_offsets, Tensor saved_idx1, "
      "Tensor saved_idx2, bool squared, str reduction, bool bidirectional, bool halved) "
      "-> (Tensor, Tensor)");
}

}  // namespace pointops
