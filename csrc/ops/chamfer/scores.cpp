#include "ops/chamfer/scores.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "ops/neighbors/neighbors.h"

namespace pointops {
namespace {

void check_not_negative(const char* name, double value) {
  TORCH_CHECK_VALUE(value >= 0, name, " must be 0 or more, got ", value);
}

Tensors3 fscore(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                const MaybeTensor& y_lengths, const MaybeTensor& x_offsets,
                const MaybeTensor& y_offsets, double threshold) {
  check_not_negative("threshold", threshold);
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths, x_offsets, y_offsets);
  const NeighborTensors of_x{at::empty(pair.x.per_point(), x.options()), {}, {}};
  const NeighborTensors of_y{at::empty(pair.y.per_point(), x.options()), {}, {}};
  find_nearest(pair, Norm::kSquared, of_x, of_y);
  const auto per_pair = [&] { return at::empty(pair.x.per_cloud(), x.options()); };
  const Tensor scores = per_pair(), precisions = per_pair(), recalls = per_pair();
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const auto near_share = [&](const Direction<T>& direction, const Tensor& shares) {
      chamfer::CloudReduction<T> reduction{{{direction.queries, direction.results.distances}, {}},
                                           1,
                                           chamfer::Statistic::kShareNear,
                                           shares.mutable_data_ptr<T>()};
      reduction.threshold = static_cast<T>(threshold);
      chamfer::reduce(backend, reduction);
      return reduction.results;
    };
    const Direction<T> forth = of_x.view<T>(pair.x, pair.y);
    chamfer::for_each(
        backend,
        chamfer::FinishFScore<T>{forth, scores.mutable_data_ptr<T>(), near_share(forth, precisions),
                                 near_share(of_y.view<T>(pair.y, pair.x), recalls)});
  });
  return {scores, precisions, recalls};
}

// Returns the scores, and each side's saved indices and weights.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> density_aware_chamfer(
    const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths, const MaybeTensor& y_lengths,
    const MaybeTensor& x_offsets, const MaybeTensor& y_offsets, double alpha, double power) {
  check_not_negative("alpha", alpha);
  check_not_negative("power", power);
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths, x_offsets, y_offsets);
  const auto of_x = NeighborTensors::without_indices(pair.x);
  const auto of_y = NeighborTensors::without_indices(pair.y);
  const int64_t y_slots = of_y.distances.numel();
  const Tensor shares = at::zeros({y_slots + of_x.distances.numel()}, x.options().dtype(at::kInt));
  find_nearest(pair, Norm::kSquared, of_x, of_y);
  const Tensor scores = at::empty(pair.x.per_cloud(), x.options());
  const Tensor x_weights = at::empty(pair.x.per_point(), x.options());
  const Tensor y_weights = at::empty(pair.y.per_point(), x.options());
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const Direction<T> forth = of_x.view<T>(pair.x, pair.y);
    const Direction<T> back = of_y.view<T>(pair.y, pair.x);
    int* counts = shares.mutable_data_ptr<int>();
    const chamfer::Density<T> density{{forth, back}, {counts, counts + y_slots}};
    chamfer::for_each(backend, chamfer::CountShares<T>{density});
    chamfer::for_each(backend, chamfer::WeighByDensity<T>{density,
                                                          static_cast<T>(alpha),
                                                          static_cast<T>(power),
                                                          {x_weights.mutable_data_ptr<T>(),
                                                           y_weights.mutable_data_ptr<T>()}});
    chamfer::average<T>(backend, {{forth, back}, true, scores.mutable_data_ptr<T>(), 2, 0.5, true});
  });
  return {scores, of_x.saved_indices, of_y.saved_indices, x_weights, y_weights};
}

Tensors2 density_aware_chamfer_backward(const Tensor& grad, const Tensor& x, const Tensor& y,
                                        const MaybeTensor& x_lengths, const MaybeTensor& y_lengths,
                                        const MaybeTensor& x_offsets, const MaybeTensor& y_offsets,
                                        const Tensor& saved_idx1, const Tensor& saved_idx2,
                                        const Tensor& weights1, const Tensor& weights2,
                                        double alpha) {
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths, x_offsets, y_offsets);
  const Tensor per_pair = Reduction("none").broadcast(grad, pair.x);
  const auto upstream = [&](const Tensor& saved_idx, const Tensor& weights,
                            const CloudBatch& queries, const CloudBatch& targets) {
    check_floating({{"x", x}, {"weights", weights}});
    check_shape({"weights", weights}, queries.per_point());
    return Upstream{per_pair, checked_saved_indices(saved_idx, queries.per_point(), targets),
                    weights.contiguous(), alpha};
  };
  return distance_gradients(pair, upstream(saved_idx1, weights1, pair.x, pair.y),
                            upstream(saved_idx2, weights2, pair.y, pair.x), Metric::kGaussian, 0.5);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  const std::string clouds =
      "Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, Tensor? x_offsets, "
      "Tensor? y_offsets";
  define_op<fscore>(library, "fscore(" + clouds + ", float threshold) -> (Tensor, Tensor, Tensor)");
  define_op<density_aware_chamfer>(
      library, "density_aware_chamfer(" + clouds +
                   ", float alpha, float power) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");
  define_op<density_aware_chamfer_backward>(
      library, "density_aware_chamfer_backward(Tensor grad, " + clouds +
                   ", Tensor saved_idx1, Tensor saved_idx2, Tensor weights1, Tensor weights2, "
                   "float alpha) -> (Tensor, Tensor)");
}

}  // namespace pointops
