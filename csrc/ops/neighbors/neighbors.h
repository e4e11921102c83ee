// The parts of the neighbour ops that Chamfer and the Python module use too.
#pragma once

#include <utility>

#include "ops/neighbors/gradient.h"
#include "spatial/search/search.h"
#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {

Norm checked_norm(int64_t norm);

// The results of a search in one direction. Those left undefined are not computed.
struct NeighborTensors {
  Tensor distances, indices, saved_indices;

  // Room for one neighbour of each query.
  static NeighborTensors with_indices(const CloudBatch& queries);
  static NeighborTensors without_indices(const CloudBatch& queries);

  template <typename T>
  Direction<T> view(const CloudBatch& queries, const CloudBatch& targets) const {
    return {queries.view<T>(),
            targets.view<T>(),
            {data_or_null<T>(distances), data_or_null<int64_t>(indices),
             data_or_null<int>(saved_indices)}};
  }
};

// Fills `of_x` with nearest neighbours, and `of_y` too unless it is left undefined.
void find_nearest(const CloudPair& pair, Norm norm, const NeighborTensors& of_x,
                  const NeighborTensors& of_y, const Tensor& y_bvh = {});

// The bytes of a BVH buffer for each slot and for each cloud. Both are 0 beyond kMaxBvhDims.
std::pair<int64_t, int64_t> bvh_size(bool on_cuda, bool is_double, int64_t dims);

// The buffer as kernels can read it, or an undefined tensor where there is no BVH.
Tensor checked_bvh(const MaybeTensor& bvh, const CloudBatch& y);

// What the backward pass of one direction starts from. Undefined for one that was not searched.
struct Upstream {
  Tensor weights;        // Of any strides: (B, N, k), or (B,) for the pairs' losses.
  Tensor saved_indices;  // int32 and contiguous: (..., N, k), or (..., N) for one neighbour.
  Tensor gaussian_weights = {};  // Contiguous, (..., N). Both are for Metric::kGaussian only.
  double alpha = 0;
};

Tensor checked_saved_indices(const Tensor& saved_indices, at::IntArrayRef shape,
                             const CloudBatch& targets);

// The gradients of x and y. `loss_factor` is given when the weights are those of the pairs' losses,
// and scales them.
Tensors2 distance_gradients(const CloudPair& pair, const Upstream& of_x, const Upstream& of_y,
                            Metric metric, std::optional<double> loss_factor = std::nullopt);

}  // namespace pointops
