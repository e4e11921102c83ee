// The norms on tensors, for the registered ops and for the eager autograd node.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace pointops::norm {

enum class Kind : uint8_t {
  kChannelsLast,    // (..., C)
  kChannelsSecond,  // (N, C, ...), as torch.nn's norms take it. It may be channels last in memory.
  kPooled           // See pool.h.
};

// What a forward pass and its backward pass both take. All tensors but `x` may be undefined.
struct Arguments {
  Kind kind;
  double eps;
  bool relu;
  bool is_training;  // Whether the statistics are the batch's own.
  at::Tensor x, weight, bias, mask, residual, idx;
};

// A module's buffers, which may be undefined. Training updates them, and otherwise they are used.
struct Running {
  at::Tensor mean, variance, batches;
  std::optional<double> momentum;
};

// What the backward pass needs of the forward pass. Only the pooled norm has the last four.
struct Saved {
  at::Tensor statistics, extremes, slots, counts, means;
};

struct Gradients {
  at::Tensor x, weight, bias, residual;
};

// `saved` may be null if no backward pass follows.
at::Tensor forward(const Arguments& arguments, const Running& running, Saved* saved);
Gradients backward(const at::Tensor& grad, const Arguments& arguments, const Saved& saved);

// Whether kernels may read it directly: it is no subclass, say, and no dispatch mode is on.
bool is_plain(const at::Tensor& tensor);
bool is_plain(const Running& running);

// Runs `forward` under autograd, or gives nothing unless all the tensors are plain.
std::optional<at::Tensor> run_eagerly(const Arguments& arguments, const Running& running);

// Repeats the forward pass that left `saved` through the registered ops, and replaces `saved`.
at::Tensor repeat_by_dispatcher(const Arguments& arguments, Saved& saved);

// As `backward`, through the registered ops, for a second derivative or a batch of gradients.
Gradients backward_by_dispatcher(const at::Tensor& grad, const Arguments& arguments,
                                 const Saved& saved);

inline at::Tensor or_undefined(const std::optional<at::Tensor>& tensor) {
  return tensor.value_or(at::Tensor());
}
inline std::optional<at::Tensor> or_none(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

}  // namespace pointops::norm
