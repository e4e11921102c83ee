// The checks of the norms' arguments, and the shapes of their results.
#pragma once

#include <ATen/core/grad_mode.h>

#include "ops/norm/pool.h"
#include "ops/norm/tensors.h"
#include "torch/checks.h"

namespace pointops::norm {

inline at::ScalarType statistics_type(const at::Tensor& x) {
  return x.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

inline at::DimVector result_shape(const Arguments& arguments) {
  at::DimVector shape(arguments.x.sizes());
  if (arguments.idx.defined()) {
    shape.back() /= 2;
  } else if (arguments.kind == Kind::kPooled) {
    shape.erase(shape.end() - 2);
  }
  return shape;
}

inline void check_typed(Argument argument, Argument first, at::ScalarType type,
                        at::IntArrayRef shape) {
  check_device(argument, first);
  TORCH_CHECK_TYPE(argument.tensor.scalar_type() == type, argument.name, " must be ",
                   describe(type), " beside x of ", describe(first.tensor.scalar_type()), ", got ",
                   describe(argument.tensor.scalar_type()));
  check_shape(argument, shape);
}

inline void check_per_channel(Argument argument, Argument first, int64_t channels) {
  if (!argument.tensor.defined()) return;
  const auto type = first.tensor.scalar_type();
  check_typed(argument, first,
              argument.tensor.scalar_type() == type ? type : statistics_type(first.tensor),
              channels);
}

inline void check_groups(const Arguments& arguments) {
  const at::Tensor& x = arguments.x;
  const at::Tensor& idx = arguments.idx;
  if (idx.defined()) {
    check_integer({"idx", idx}, {"x", x});
    TORCH_CHECK_VALUE(x.dim() <= 3 && x.size(-1) % 2 == 0,
                      "x must have shape (B, N, 2 C) or (total, 2 C), got ", describe(x.sizes()));
    at::DimVector shape(x.sizes());
    shape.back() = kAnySize;
    check_shape({"idx", idx}, x.dim() == 3 ? "(B, N, K)" : "(total, K)", shape);
    TORCH_CHECK_VALUE(!arguments.mask.defined(), "mask must be None beside idx, got a tensor");
    check_count("indices", idx.numel());
    check_range_on_cpu({"idx", idx}, -1, x.size(-2) - 1);
  }
  const int64_t slots = idx.defined() ? idx.size(-1) : x.size(-2);
  TORCH_CHECK_VALUE(slots <= kMaxSlots, "a group must have at most ", kMaxSlots, " slots, got ",
                    slots);
  check_count("rows", x.numel() / std::max<int64_t>(1, result_shape(arguments).back()));
}

// Returns the number of channels.
inline int64_t check_arguments(const Arguments& arguments) {
  constexpr int64_t kMaxChannels = 1 << 24;
  const at::Tensor& x = arguments.x;
  const Argument first{"x", x};
  check_features(first, first);
  TORCH_CHECK_VALUE(x.dim() >= 2, "x must have at least two axes, got shape ", describe(x.sizes()));
  TORCH_CHECK_VALUE(arguments.eps >= 0, "eps must not be negative, got ", arguments.eps);
  if (arguments.kind == Kind::kPooled) check_groups(arguments);
  const bool is_second = arguments.kind == Kind::kChannelsSecond;
  const int64_t channels = is_second ? x.size(1) : x.size(-1) / (arguments.idx.defined() ? 2 : 1);
  TORCH_CHECK_VALUE(channels <= kMaxChannels, "x must have at most 2^24 channels, got ", channels);
  if (is_second && x.numel() > 0)
    check_count("values in a plane", x.numel() / x.size(0) / channels);
  check_per_channel({"weight", arguments.weight}, first, channels);
  check_per_channel({"bias", arguments.bias}, first, channels);
  if (arguments.residual.defined()) {
    check_same_type({"residual", arguments.residual}, first);
    check_typed({"residual", arguments.residual}, first, x.scalar_type(), x.sizes());
  }
  if (arguments.mask.defined()) {
    check_typed({"mask", arguments.mask}, first, at::kBool, x.sizes().slice(0, x.dim() - 1));
  }
  return channels;
}

inline void check_running(const Arguments& arguments, int64_t channels, const Running& running) {
  const Argument first{"x", arguments.x};
  check_per_channel({"running_mean", running.mean}, first, channels);
  check_per_channel({"running_var", running.variance}, first, channels);
  TORCH_CHECK_VALUE(running.mean.defined() == running.variance.defined() &&
                        (running.mean.defined() || arguments.is_training),
                    "running_mean and running_var must both be tensors, or in training both None");
  if (!arguments.is_training) return;
  if (running.batches.defined()) {
    check_typed({"num_batches_tracked", running.batches}, first, at::kLong, {});
  }
  if (running.mean.defined()) {
    TORCH_CHECK_VALUE(running.mean.is_contiguous() && running.variance.is_contiguous(),
                      "running_mean and running_var must be contiguous, as training updates them");
    TORCH_CHECK_VALUE(running.momentum ? *running.momentum >= 0 : running.batches.defined(),
                      "momentum must not be negative, and may be None only if batches are counted");
  }
}

inline void check_needs_no_gradient(const Running& running) {
  for (const at::Tensor* buffer : {&running.mean, &running.variance}) {
    TORCH_CHECK_VALUE(!buffer->defined() || !buffer->requires_grad() || !at::GradMode::is_enabled(),
                      "running_mean and running_var must not need a gradient");
  }
}

inline void check_saved(const at::Tensor& grad, const Arguments& arguments, int64_t channels,
                        const Saved& saved) {
  const at::Tensor& x = arguments.x;
  const Argument first{"x", x};
  const at::DimVector shape = result_shape(arguments);
  check_typed({"grad", grad}, first, x.scalar_type(), shape);
  check_typed({"statistics", saved.statistics}, first, statistics_type(x), {kStatistics, channels});
  if (arguments.kind != Kind::kPooled) return;
  check_typed({"extremes", saved.extremes}, first, x.scalar_type(), shape);
  check_typed({"slots", saved.slots}, first, at::kByte, shape);
  check_typed({"counts", saved.counts}, first, at::kByte,
              at::IntArrayRef(shape).slice(0, shape.size() - 1));
  if (arguments.idx.defined())
    check_typed({"means", saved.means}, first, statistics_type(x), shape);
}

}  // namespace pointops::norm
