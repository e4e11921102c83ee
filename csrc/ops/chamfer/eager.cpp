#include "ops/chamfer/eager.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

#include <deque>

#include "torch/eager.h"

namespace pointops::chamfer {
namespace {

struct LossOps {
  c10::OperatorHandle forward, backward;
  std::function<Tensors2(Stack)> general_backward;

  // Where the backward op's arguments lie among the forward op's arguments and then its results.
  std::vector<size_t> sources;
};

// A node can save only plain values, so it keeps its number in this list. The list is never
// destroyed, as it holds Python's functions.
std::deque<LossOps>& all_loss_ops() {
  static auto* ops = new std::deque<LossOps>;
  return *ops;
}

void call_below_autograd(const c10::OperatorHandle& op, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView without_autograd;
  op.callBoxed(stack);
}

// The clouds are arguments of their own, so that autograd sees them. `forward` leaves all the op's
// results on the stack.
struct ChamferLoss : torch::autograd::Function<ChamferLoss> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  static Tensor forward(Context* context, const Tensor& /*x*/, const Tensor& /*y*/, int64_t number,
                        Stack* stack) {
    const LossOps& ops = all_loss_ops()[number];
    const Stack arguments = *stack;
    Stack& results = *stack;
    call_below_autograd(ops.forward, results);

    // Each argument of the backward op is in one of the lists, and leaves a gap in the other.
    Tensors tensors(ops.sources.size());
    Stack values(ops.sources.size() + 1);
    for (size_t i = 0; i < ops.sources.size(); ++i) {
      const size_t source = ops.sources[i], count = arguments.size();
      const c10::IValue& value = source < count ? arguments[source] : results[source - count];
      if (value.isTensor()) {
        tensors[i] = value.toTensor();
      } else {
        values[i] = value;
      }
    }
    values.back() = number;
    context->save_for_backward(std::move(tensors));
    context->saved_data["values"] = c10::ivalue::Tuple::create(std::move(values));
    return results[0].toTensor();
  }

  static Tensors backward(Context* context, const Tensors& grads) {
    const Tensors tensors = context->get_saved_variables();
    const auto& values = context->saved_data["values"].toTupleRef().elements();
    const LossOps& ops = all_loss_ops()[values[tensors.size()].toInt()];
    const Tensor& grad = grads[0];
    Stack stack;
    stack.reserve(1 + tensors.size());
    stack.emplace_back(grad);
    for (size_t i = 0; i < tensors.size(); ++i) {
      stack.push_back(tensors[i].defined() ? tensors[i] : values[i]);
    }
    if (is_backward_watched(grad)) {
      const auto [grad_x, grad_y] = ops.general_backward(std::move(stack));
      return {grad_x, grad_y, {}, {}};
    }
    call_below_autograd(ops.backward, stack);
    return {stack[0].toTensor(), stack[1].toTensor(), {}, {}};
  }
};

}  // namespace

std::function<void(Stack&)> loss_with_autograd(const std::string& name,
                                               std::function<Tensors2(Stack)> general_backward) {
  const auto find = [&](const char* suffix) {
    return c10::Dispatcher::singleton().findSchemaOrThrow(("pointops::" + name + suffix).c_str(),
                                                          "");
  };
  LossOps ops{find(""), find("_backward"), std::move(general_backward), {}};
  const c10::FunctionSchema& schema = ops.forward.schema();
  const std::vector<c10::Argument>& wanted = ops.backward.schema().arguments();
  size_t last_result = schema.arguments().size();
  for (size_t i = 1; i < wanted.size(); ++i) {
    const std::optional<int> argument = schema.argumentIndexWithName(wanted[i].name());
    ops.sources.push_back(argument ? *argument : ++last_result);
  }
  const auto number = static_cast<int64_t>(all_loss_ops().size());
  all_loss_ops().push_back(std::move(ops));

  return [number](Stack& stack) {
    const Tensor x = stack[0].toTensor(), y = stack[1].toTensor();
    refuse_tangent(x);
    refuse_tangent(y);
    if (!x.requires_grad() && !y.requires_grad()) {
      return call_below_autograd(all_loss_ops()[number].forward, stack);
    }
    const Tensor loss = ChamferLoss::apply(x, y, number, &stack);
    stack[0] = loss;
  };
}

}  // namespace pointops::chamfer
