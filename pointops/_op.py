"""Connects a C++ op to autograd, torch.compile, torch.export and torch.func."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pointops._extension import _C


class Gradient(NamedTuple):
    """How to differentiate an op.

    The first `outputs` results are differentiable. `keep(inputs, results)` picks the tensors and
    the plain values that `backward(*grads, *tensors, *values)` needs to return the gradients of
    the op's first inputs. If it is `selective`, it takes before those which inputs need one.
    """

    outputs: int
    keep: Callable[[Sequence[Any], Sequence[Tensor]], tuple[Sequence[Tensor | None], Sequence[Any]]]
    backward: Callable[..., Sequence[Tensor | None]]
    selective: bool = False


NO_GRADIENT = Gradient(0, lambda inputs, results: ((), ()), lambda: ())

_PYTHON_TYPES: dict[str, tuple[type | tuple[type, ...], str]] = {
    "Tensor": (Tensor, "a tensor"),
    "Optional[Tensor]": ((Tensor, type(None)), "a tensor or None"),
    "int": (int, "an int"),
    "List[int]": (tuple, "a tuple of ints"),
    "float": ((int, float), "a number"),
    "bool": (bool, "a bool"),
    "str": (str, "a string"),
}


def check_type(name: str, value: object, schema_type: str) -> None:
    accepted, wanted = _PYTHON_TYPES[schema_type]
    if not isinstance(value, accepted):
        raise TypeError(f"{name} must be {wanted}, got {type(value).__name__}") from None


_TRANSFORMABLE: dict[str, type[torch.autograd.Function]] = {}


def _call_transformable(name: str, *inputs: Any) -> Any:
    return _TRANSFORMABLE[name].apply(*inputs)


def _compiling_a_transform() -> bool:
    """Dynamo runs this as it traces. Under torch.func it must take the Function whole."""
    torch.compiler.allow_in_graph(_call_transformable)
    return torch._C._are_functorch_transforms_active()


# What torch.compiler.assume_constant_result does, without the second it takes to import Dynamo.
_compiling_a_transform._dynamo_marked_constant = True  # type: ignore[attr-defined]


class Op:
    """The op `name` of pointops._C, callable with positional arguments.

    `fake` takes the same arguments and returns empty results of the right shapes. An op with no
    `gradient` is a backward pass: differentiating it raises.
    """

    def __init__(
        self, name: str, fake: Callable[..., Any], gradient: Gradient | None = None
    ) -> None:
        self._name = name
        self._fake = fake
        self._gradient = gradient
        self._traceable = getattr(torch.ops.pointops, name).default
        self._kernel = _C.below_autograd(name)
        self._eager = self._eager_function().apply
        _TRANSFORMABLE[name] = self._transformable_function()
        torch.library.register_fake(self._traceable, self._checked_fake)
        torch.library.register_vmap(self._traceable, self._vmap)
        torch.library.register_autograd(
            self._traceable, self._backward, setup_context=self._setup_context
        )

    def __call__(self, *inputs: Any) -> Any:
        # Each way in costs less host time than the one before it.
        if torch.compiler.is_compiling():
            if _compiling_a_transform():
                return _call_transformable(self._name, *inputs)
            return self._traceable(*inputs)
        if torch._C._are_functorch_transforms_active():
            return _call_transformable(self._name, *inputs)
        try:
            if torch.is_grad_enabled() or forward_ad._current_level >= 0:
                return self._eager(*inputs)
            return self._kernel(*inputs)
        except (TypeError, ValueError, RuntimeError):
            self._name_wrong_type(inputs)
            raise

    def _eager_function(self) -> type[torch.autograd.Function]:
        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self._kernel(*inputs)
            self._setup_context(ctx, inputs, output)
            return output

        return self._function(forward=staticmethod(forward))

    def _transformable_function(self) -> type[torch.autograd.Function]:
        return self._function(
            forward=staticmethod(lambda *inputs: self._traceable(*inputs)),
            setup_context=staticmethod(self._setup_context),
            generate_vmap_rule=True,
        )

    def _function(self, **members: Any) -> type[torch.autograd.Function]:
        name = self._name.title().replace("_", "")
        members["backward"] = staticmethod(self._backward)
        return type(name, (torch.autograd.Function,), members)

    def _setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        if self._gradient is None:
            return
        results = output if isinstance(output, tuple) else (output,)
        tensors, ctx.values = self._gradient.keep(inputs, results)
        ctx.save_for_backward(*tensors)
        ctx.mark_non_differentiable(*results[self._gradient.outputs :])
        ctx.set_materialize_grads(False)
        ctx.input_count = len(inputs)

    def _backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if self._gradient is None:
            raise RuntimeError(f"this pointops op has no second derivative ({self._name})")
        grads = grads[: self._gradient.outputs]
        if all(grad is None for grad in grads):
            return (None,) * int(ctx.input_count)
        needs = (ctx.needs_input_grad,) if self._gradient.selective else ()
        found = self._gradient.backward(*needs, *grads, *ctx.saved_tensors, *ctx.values)
        if True in ctx.needs_input_grad[len(found) :]:
            unserved = self._traceable._schema.arguments[
                ctx.needs_input_grad.index(True, len(found))
            ]
            raise RuntimeError(f"pointops.{self._name} has no gradient for {unserved.name}")
        return (*found, *(None,) * (ctx.input_count - len(found)))

    def _checked_fake(self, *inputs: Any) -> Any:
        devices = {value.device for value in inputs if isinstance(value, Tensor)}
        if len(devices) > 1:
            raise ValueError(
                f"all tensors must be on the same device, got {sorted(map(str, devices))}"
            )
        return self._fake(*inputs)

    def _vmap(self, info: Any, in_dims: Sequence[Any], *inputs: Any) -> tuple[Any, Any]:
        """Calls the op once for each entry; with none, once on zeros, to learn the shapes."""

        def entry(value: Any, dim: Any, index: int) -> Any:
            if not isinstance(dim, int):
                return value
            return (
                value.select(dim, index) if info.batch_size else value.sum(dim, dtype=value.dtype)
            )

        calls = [
            self._traceable(*(entry(*pair, index) for pair in zip(inputs, in_dims, strict=True)))
            for index in range(max(info.batch_size, 1))
        ]

        def stack(entries: Sequence[Tensor]) -> Tensor:
            stacked = torch.stack(list(entries))
            return stacked if info.batch_size else stacked[:0]

        if isinstance(calls[0], Tensor):
            return stack(calls), 0
        return tuple(map(stack, zip(*calls, strict=True))), (0,) * len(calls[0])

    def _name_wrong_type(self, inputs: Sequence[Any]) -> None:
        for argument, value in zip(self._traceable._schema.arguments, inputs, strict=False):
            check_type(argument.name, value, str(argument.type))
