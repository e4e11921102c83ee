// The op, for other families to call.
#pragma once

#include "torch/define_op.h"

namespace pointops {

using Tensors8 = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;

// Returns the costs, the lower bounds, whether each pair converged, the
// plan's sources, targets and masses, and the two potentials.
Tensors8 certified_transport(const Tensor& x, const Tensor& y, const MaybeTensor& x_weights,
                             const MaybeTensor& y_weights, const MaybeTensor& x_lengths,
                             const MaybeTensor& y_lengths, bool squared, double tolerance);

}  // namespace pointops
