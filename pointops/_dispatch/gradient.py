"""How an op declares its backward pass, and how the values that this needs are saved."""

import inspect
from collections.abc import Callable, Sequence
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

from torch import Tensor

from pointops._dispatch.arguments import Signature


class Gradient(NamedTuple):
    """An op's backward pass, whose parameters name what the forward pass saves for it.

    For the schema `pool(Tensor features, Tensor idx, str reduce) -> (Tensor, Tensor)`:

        def backward(grad, idx, argmax, reduce, features_shape):
            return [pool_backward(grad, idx, argmax, reduce, features_shape[0])]

        Gradient(backward, results=("pooled", "argmax"))

    `backward` first takes the gradient of each differentiable result; of several, some may be None.
    Each further parameter, in any order, is one of:

    - an argument of the op, by its name in the schema;
    - a result, by its name in `results`;
    - `<argument>_shape`, for the shape of a tensor that need not be kept alive;
    - `needs_grad`, the set of the names of the arguments that need a gradient.

    It returns the gradients of the op's first arguments, in order. If a later one needs a gradient,
    the backward pass raises.
    """

    backward: Callable[..., Sequence[Tensor | None]]
    results: tuple[str, ...] = ()
    """The names of the op's results, in order. Needed only if `backward` takes one."""
    differentiable: int = 1
    """How many results, from the first, are differentiable."""


NO_GRADIENT = Gradient(lambda: (), differentiable=0)


class AutogradRule:
    """Turns a `Gradient` into autograd's `setup_context` (here `save`) and `backward`.

    The parameters' names are resolved to positions once, so that a call only indexes tuples.
    """

    def __init__(self, name: str, signature: Signature, gradient: Gradient | None) -> None:
        self._name = name
        self._signature = signature
        self._gradient = gradient
        if gradient is None:
            return

        parameters = [*inspect.signature(gradient.backward).parameters][gradient.differentiable :]
        op_names = [*signature.names, *gradient.results]
        tensors = [n for n in parameters if n in (*signature.tensor_names, *gradient.results)]
        non_tensors = [n for n in parameters if n in op_names and n not in tensors]
        others = set(parameters) - set(op_names)
        shape_only = [n for n in signature.tensor_names if f"{n}_shape" in others]
        saved = [*tensors, *non_tensors, *(f"{n}_shape" for n in shape_only), "needs_grad"]
        for parameter in parameters:
            if parameter not in saved or op_names.count(parameter) > 1:
                raise ValueError(f"{parameter} must name one argument or result of {name}")

        self._pick_tensors = _picker(op_names, tensors)
        self._pick_values = _picker(op_names, non_tensors)
        self._pick_shaped = _picker(op_names, shape_only) if shape_only else None
        self._pick_parameters = _picker(saved, parameters)
        self._wants_needs_grad = "needs_grad" in parameters

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if self._gradient is None:
            return
        results = output if isinstance(output, tuple) else (output,)
        available = self._signature.with_defaults(inputs) + results
        ctx.save_for_backward(*self._pick_tensors(available))
        ctx.values = self._pick_values(available)
        if self._pick_shaped:
            ctx.values += tuple([tensor.shape for tensor in self._pick_shaped(available)])
        ctx.mark_non_differentiable(*results[self._gradient.differentiable :])
        ctx.set_materialize_grads(False)  # An unused result's gradient stays None, not zeros.

    def backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if self._gradient is None:
            raise RuntimeError(f"this pointops op has no second derivative ({self._name})")
        needs = ctx.needs_input_grad
        grads = grads[: self._gradient.differentiable]
        if all(grad is None for grad in grads):
            return (None,) * len(needs)

        names = self._signature.names
        needs_grad = set(compress(names, needs)) if self._wants_needs_grad else None
        parameters = self._pick_parameters((*ctx.saved_tensors, *ctx.values, needs_grad))
        found = self._gradient.backward(*grads, *parameters)
        if True in needs[len(found) :]:
            missing = names[needs.index(True, len(found))]
            raise RuntimeError(f"pointops.{self._name} has no gradient for {missing}")
        return (*found, *(None,) * (len(needs) - len(found)))


def _picker(names: list[str], picked: list[str]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """A function from a tuple in the order of `names` to a tuple in the order of `picked`."""
    positions = [names.index(name) for name in picked]
    if len(positions) > 1:
        return itemgetter(*positions)
    # With one position, itemgetter would return the bare item.
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
