#include "ops/roi/grid_pool.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "ops/roi/region_inputs.h"

namespace pointops {
namespace {

using roi::Reduce;

roi::CellGrid checked_grid(at::IntArrayRef sizes) {
  constexpr int kMaxCells = 1 << 24;
  double cells = sizes.size() == 3 ? 1 : 0;
  for (const int64_t size : sizes) cells *= static_cast<double>(std::max<int64_t>(size, 0));
  TORCH_CHECK_VALUE(1 <= cells && cells <= kMaxCells, "grid must be three sizes of 1 or more, with",
                    " at most ", kMaxCells, " cells, got ", describe(sizes));
  return {{static_cast<int>(sizes[0]), static_cast<int>(sizes[1]), static_cast<int>(sizes[2])}};
}

// The kernels keep their running sums in the result, so half precision goes through float32.
Tensor widened(const Tensor& features) {
  return features.to(features.scalar_type() == at::kDouble ? at::kDouble : at::kFloat).contiguous();
}

// Returns the pooled features, and what the backward pass needs: each cell's `CellPoints`, and for
// "max" each entry's point.
Tensors3 roi_grid_pool(const Tensor& features, const Tensor& xyz, const Tensor& boxes,
                       const Tensor& batch_indices, at::IntArrayRef grid, std::string_view reduce,
                       std::optional<int64_t> max_points) {
  const auto inputs = RegionInputs::from_boxes(xyz, boxes, batch_indices);
  const roi::Layout& layout = inputs.layout();
  check_features({"features", features}, {"xyz", xyz});
  check_shape({"features", features}, "(B, N, C)", {layout.scenes, layout.points, kAnySize});
  const int64_t channels = features.size(2);
  check_count("channels", channels);
  const roi::CellGrid cells = checked_grid(grid);
  const Reduce kind = checked_reduce(reduce);
  const int64_t limit = std::min(max_points.value_or(kMaxCount), kMaxCount);
  TORCH_CHECK_VALUE(limit >= 1, "max_points must be 1 or more, got ", limit);
  const std::vector<int64_t> shape{layout.regions, grid[0], grid[1], grid[2], channels};
  check_result_size("grid", shape);

  // CUDA rounds a cell's running sum once for each batch of points that adds to it.
  const bool rounds_often =
      features.is_cuda() && kind != Reduce::kMax && layout.points > 1 << 19 && limit > 512;
  const Tensor values = widened(rounds_often ? features.to(at::kDouble) : features);
  const auto integers = features.options().dtype(at::kInt);
  const Tensor pooled = at::zeros(shape, values.options());
  const Tensor points = at::zeros({layout.regions, cells.cells(), 2}, integers);
  const Tensor argmax =
      at::zeros({layout.regions, cells.cells(), kind == Reduce::kMax ? channels : 0}, integers);
  dispatch(values, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    const roi::GridPool<F> args{cells,
                                kind,
                                static_cast<int>(channels),
                                static_cast<int>(limit),
                                values.const_data_ptr<F>(),
                                pooled.mutable_data_ptr<F>(),
                                static_cast<roi::CellPoints*>(points.mutable_data_ptr()),
                                argmax.mutable_data_ptr<int>()};
    inputs.visit_boxes([&](const auto& source) { roi::pool_grid(backend, source, args); });
  });
  return {pooled.to(features.scalar_type()), points, argmax};
}

Tensor roi_grid_pool_backward(const Tensor& grad, const Tensor& cell_points, const Tensor& argmax,
                              const Tensor& xyz, const Tensor& boxes, const Tensor& batch_indices,
                              std::string_view reduce) {
  const auto inputs = RegionInputs::from_boxes(xyz, boxes, batch_indices);
  const roi::Layout& layout = inputs.layout();
  check_features({"grad", grad}, {"xyz", xyz});
  check_shape({"grad", grad}, "(R, gx, gy, gz, C)",
              {layout.regions, kAnySize, kAnySize, kAnySize, kAnySize});
  const int64_t channels = grad.size(4);
  const roi::CellGrid cells = checked_grid(grad.sizes().slice(1, 3));
  const Reduce kind = checked_reduce(reduce);
  check_integer({"cell_points", cell_points}, {"xyz", xyz});
  check_integer({"argmax", argmax}, {"xyz", xyz});
  check_shape({"cell_points", cell_points}, {layout.regions, cells.cells(), 2});
  check_shape({"argmax", argmax},
              {layout.regions, cells.cells(), kind == Reduce::kMax ? channels : 0});

  const Tensor weights = widened(widened_for_many_regions(grad));
  const Tensor points = cell_points.to(at::kInt).contiguous();
  const Tensor winners = argmax.to(at::kInt).contiguous();
  const Tensor feature_grads =
      at::empty({layout.scenes, layout.points, channels}, weights.options());
  dispatch(weights, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    const roi::GridPoolBackward<F> args{
        cells,
        kind,
        static_cast<int>(channels),
        weights.const_data_ptr<F>(),
        static_cast<const roi::CellPoints*>(points.const_data_ptr()),
        winners.const_data_ptr<int>(),
        feature_grads.mutable_data_ptr<F>()};
    inputs.visit_boxes([&](const auto& source) { roi::pool_grid_backward(backend, source, args); });
  });
  return feature_grads.to(grad.scalar_type());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<roi_grid_pool>(
      library,
      "roi_grid_pool(Tensor features, Tensor xyz, Tensor boxes, Tensor batch_indices, int[] grid, "
      "str reduce, int? max_points) -> (Tensor, Tensor, Tensor)");
  define_op<roi_grid_pool_backward>(
      library,
      "roi_grid_pool_backward(Tensor grad, Tensor cell_points, Tensor argmax, Tensor xyz, "
      "Tensor boxes, Tensor batch_indices, str reduce) -> Tensor");
}

}  // namespace pointops
