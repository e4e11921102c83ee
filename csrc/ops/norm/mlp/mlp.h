// A shared MLP as one autograd node, for eager calls. Each stage is a linear map, a batch norm and
// a ReLU. A step of a point network has dozens of these, and the host would otherwise set its pace.
#pragma once

#include <vector>

#include "ops/norm/tensors.h"

namespace pointops::norm {

struct Stage {
  at::Tensor linear;  // (outputs, inputs, ...). The first stage may have none.
  at::Tensor weight, bias;
  double eps;
  bool is_training;
  Running running;
};

// The MLP's input is `rows` (..., C). If `features` is defined, it is `rows` and then
// `group(features, idx)`, or with `shares` it is `interpolate(features, idx, shares)` and then
// `rows`. The first linear map commutes with both, so it is applied to `features` before them.
struct Mlp {
  at::Tensor rows, features, idx, shares, mask;
  bool pools;  // Whether the result is the maximum over the last axis but one.
  std::vector<Stage> stages;

  // Where each part of the input lies among the first linear map's columns.
  int64_t first_of_rows() const { return shares.defined() ? features.size(-1) : 0; }
  int64_t first_of_features() const { return shares.defined() ? 0 : rows.size(-1); }

  // What the norm of a stage takes, where `x` is that stage's product.
  Arguments arguments(size_t place, const at::Tensor& x) const {
    const Stage& stage = stages[place];
    const Kind kind = pools && place + 1 == stages.size() ? Kind::kPooled : Kind::kChannelsLast;
    return {kind, stage.eps, true, stage.is_training, x, stage.weight, stage.bias, mask, {}, {}};
  }
};

// What the backward pass needs of a stage. It has no `input` if the norm before it was deferred.
struct Trace {
  at::Tensor input, product;
  Saved saved;
};
using Traces = std::vector<Trace>;

// The gradients that a backward pass must find, beside those of the norms.
struct Wanted {
  bool rows, features, linears;
};

// Runs the MLP under autograd, or gives nothing unless all its tensors are plain.
std::optional<at::Tensor> run_mlp(Mlp mlp, bool allows_tf32);

// The next three run the kernels of pointnet2.h. Each gives nothing, or false, for tensors that its
// kernel does not take, and Python then uses PyTorch's ops.

// `cat([part.mT for part in parts], 1)`, contiguous.
std::optional<at::Tensor> try_join_transposed(const std::vector<at::Tensor>& parts);
// The filled indices and the offsets. `idx` must be what a search of these clouds found.
std::optional<std::tuple<at::Tensor, at::Tensor>> try_fill_balls(const at::Tensor& xyz,
                                                                 const at::Tensor& centres,
                                                                 const at::Tensor& idx);
// It overwrites both, which must be what `knn` found with k = 3.
bool try_weigh_three(const at::Tensor& distances, const at::Tensor& idx, float least_sum);

// There are two ways to run it. Each forward pass fills `traces` unless that is null, and each
// backward pass returns the gradients in the places of their tensors.

// With ATen's products, of `type` if one is given. With `uses_ops`, all calls are to registered
// ops, which autograd and tensor subclasses can follow, and no buffer is read or updated: `traces`
// must then come from an earlier pass.
namespace by_aten {
at::Tensor forward(const Mlp& mlp, std::optional<at::ScalarType> type, bool uses_ops,
                   Traces* traces);
Mlp backward(at::Tensor grad, const Mlp& mlp, const Traces& traces, Wanted wanted, bool uses_ops);
}  // namespace by_aten

// With the kernels of products.h.
namespace in_tf32 {
bool takes(const Mlp& mlp);
at::Tensor forward(const Mlp& mlp, Traces* traces);
Mlp backward(at::Tensor grad, const Mlp& mlp, const Traces& traces, Wanted wanted);
}  // namespace in_tf32

// The gradient of `mapped`, the first linear map of `mlp.features`, from that of the first product.
at::Tensor ungather(const Mlp& mlp, const at::Tensor& grad);

}  // namespace pointops::norm
