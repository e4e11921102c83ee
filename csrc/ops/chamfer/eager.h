// The Chamfer losses' autograd node for eager calls. A node in Python would take the host longer
// than the GPU takes for the whole loss.
#pragma once

#include <ATen/core/stack.h>

#include <functional>

#include "torch/define_op.h"

namespace pointops::chamfer {

using Stack = torch::jit::Stack;

// Returns a boxed call of the op `name`, whose first result is a loss of its first two
// arguments. The gradients come from the op `<name>_backward`. After the loss's gradient, that
// takes arguments of the same names as the op's, and the op's further results in their order.
//
// `general_backward` takes the same arguments. It runs in that op's place where autograd must
// record the backward pass, or the gradient is not a plain tensor.
std::function<void(Stack&)> loss_with_autograd(const std::string& name,
                                               std::function<Tensors2(Stack)> general_backward);

}  // namespace pointops::chamfer
