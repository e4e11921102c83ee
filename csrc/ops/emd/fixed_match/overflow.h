// `MarkOverflow`, for tensors.
#pragma once

#include "ops/emd/fixed_match/fixed_match.h"
#include "torch/cloud_pair.h"
#include "torch/dispatch.h"

namespace pointops {

// The losses and gradients are contiguous.
inline void mark_overflow(const CloudPair& pair, const at::Tensor& losses,
                          const at::Tensor& x_grads, const at::Tensor& y_grads) {
  dispatch(losses, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    mark_overflow<T>(backend, {losses.const_data_ptr<T>(),
                               {pair.x.view<T>(), pair.y.view<T>()},
                               {x_grads.mutable_data_ptr<T>(), y_grads.mutable_data_ptr<T>()}});
  });
}

}  // namespace pointops
