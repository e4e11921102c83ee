"""`Op` makes a registered C++ op work with autograd, torch.compile, torch.export and torch.func.

The C++ side registers a schema and a kernel as `torch.ops.pointops.<name>`. `Op` adds what PyTorch
also needs: a fake (the results' shapes, for tracing), a backward pass, and a rule for `vmap`.

Calling `torch.ops` would be right almost everywhere, but its Python autograd wrapper takes more
host time than a small kernel runs, and `torch.func.grad` cannot use it. So `Op.__call__` picks one
of five routes. All end at the same kernel, and all that differentiate share one backward pass.

| When                       | Route                                                               |
|----------------------------|---------------------------------------------------------------------|
| Under torch.func.grad      | An `autograd.Function` with `setup_context`, as transforms require  |
| Directly under vmap        | The rule for `vmap`, which calls the op again on plain tensors      |
| Compiling or tracing       | `torch.ops`, which a graph records as one node                      |
| Eager, needing a gradient  | An `autograd.Function` without `setup_context`, which is quicker    |
| Eager, needing none        | `_C.below_autograd`, straight into the dispatcher                   |

Only `torch.onnx.export` never reaches the kernel: it records plain PyTorch, from `_onnx`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pointops import _onnx
from pointops._dispatch import vmap, vmap_shortcut
from pointops._dispatch.arguments import Signature
from pointops._dispatch.eager import is_differentiated
from pointops._dispatch.extension import _C
from pointops._dispatch.gradient import NO_GRADIENT, AutogradRule, Gradient
from pointops._dispatch.varying import VaryingFloats

__all__ = ["NO_GRADIENT", "Gradient", "Op"]


class Op:
    """The op `torch.ops.pointops.<name>`, callable with positional arguments.

    Args:
        fake: Takes all the op's arguments, defaults included, and returns empty results of the
            right shapes and types.
        gradient: Its backward pass, or `NO_GRADIENT` if no result is differentiable. Leave it out
            for an op that is itself a backward pass: differentiating that raises.
        folds: Whether `vmap` may fold its axis into the op's batch, in place of a loop. The first
            argument is then (B, N, D), or (N, D) for one cloud. Every other argument that is (B,)
            or (B, *, *) must hold one entry for each cloud, and every result must start with B or
            be an empty placeholder. A call with a tensor of another shape, such as offsets, loops.
        reduced_by: For an op that folds, the argument that says how its first result is reduced
            over the batch: "none", "mean" or "sum". It must have no default.
        varying: Whether compiled code may vary its float arguments. Neither the fake nor the
            backward pass may then read them.
    """

    def __init__(
        self,
        name: str,
        fake: Callable[..., Any],
        gradient: Gradient | None = None,
        *,
        folds: bool = False,
        reduced_by: str | None = None,
        varying: bool = False,
    ) -> None:
        self._name = name
        self._fake = fake
        self._folds = folds
        self._registered = getattr(torch.ops.pointops, name).default
        self._signature = Signature(self._registered._schema)
        self._reduction_at = self._signature.names.index(reduced_by) if reduced_by else None
        self._below_autograd = _C.below_autograd(name)

        rule = AutogradRule(name, self._signature, gradient)
        self._with_autograd = _eager_function(name, self._below_autograd, rule).apply
        _FUNC_FUNCTIONS[name] = _func_function(name, self._registered, rule, self._vmap_rule(self))

        torch.library.register_fake(self._registered, self._checked_fake)
        torch.library.register_vmap(self._registered, self._vmap_rule(self._registered))
        torch.library.register_autograd(self._registered, rule.backward, setup_context=rule.save)

        self._varying = None
        if varying:
            self._varying = VaryingFloats(name, self._registered._schema, self._below_autograd)
            overload = self._varying.overload
            torch.library.register_fake(
                overload, lambda *args: fake(*self._signature.with_defaults(args))
            )
            torch.library.register_autograd(overload, rule.backward, setup_context=rule.save)

    def __call__(self, *inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            if _onnx.is_exporting():
                return _onnx.call(self._name, inputs)
            if _compiling_under_func():
                return _call_under_func(self._name, *inputs)
            if self._varying is not None and self._varying.any_varies(inputs):
                return self._varying(*inputs)
            return self._registered(*inputs)
        try:
            if torch._C._are_functorch_transforms_active():
                if vmap_shortcut.is_innermost():
                    return vmap_shortcut.apply(self, self._map, inputs)
                return _call_under_func(self._name, *inputs)
            if torch._C._is_tracing():
                if _onnx.is_exporting():
                    return _onnx.call(self._name, inputs)
                return self._registered(*inputs)
            # Forward-mode autograd stays on under `no_grad`. The Function raises for it, whereas
            # the route below autograd would silently drop the tangents.
            if is_differentiated(*inputs) or forward_ad._current_level >= 0:
                return self._with_autograd(*inputs)
            return self._below_autograd(*inputs)
        except Exception:
            # Types are checked only after a failure, so that a good call pays nothing for it.
            self._signature.check(inputs)
            raise

    def _checked_fake(self, *inputs: Any) -> Any:
        # A single meta tensor among real ones sends the call here, so the kernel's check is missed.
        devices = {value.device for value in inputs if isinstance(value, Tensor)}
        if len(devices) > 1:
            raise ValueError(
                f"all tensors must be on the same device, got {sorted(map(str, devices))}"
            )
        return self._fake(*self._signature.with_defaults(inputs))

    def _map(
        self, call: vmap.Call, size: int, in_dims: Sequence[Any], inputs: Sequence[Any]
    ) -> Any:
        if self._folds:
            return vmap.folded(call, size, in_dims, inputs, self._reduction_at)
        return vmap.in_a_loop(call, size, in_dims, inputs)

    def _vmap_rule(self, call: vmap.Call) -> vmap.Call:
        """`_map` with the arguments that PyTorch gives a rule."""
        return lambda info, in_dims, *inputs: self._map(call, info.batch_size, in_dims, inputs)


Function = type[torch.autograd.Function]


def _eager_function(name: str, below_autograd: Callable[..., Any], rule: AutogradRule) -> Function:
    def forward(ctx: Any, *inputs: Any) -> Any:
        output = below_autograd(*inputs)
        rule.save(ctx, inputs, output)
        return output

    return _function_class(name, forward=staticmethod(forward), backward=rule.backward)


def _func_function(
    name: str, registered: vmap.Call, rule: AutogradRule, mapped: vmap.Call
) -> Function:
    return _function_class(
        name,
        forward=staticmethod(lambda *inputs: registered(*inputs)),
        setup_context=rule.save,
        backward=rule.backward,
        vmap=staticmethod(mapped),
    )


def _function_class(name: str, **members: Any) -> Function:
    """Named after the op, so that a result's `grad_fn` reads like `RoiPoolBackward`."""
    return type(name.title().replace("_", ""), (torch.autograd.Function,), members)


# Dynamo, the tracer of torch.compile, cannot trace into an autograd.Function under torch.func. It
# records `_call_under_func` as one opaque call instead. Such a call takes only tensors and plain
# values, so it finds its Function by name.
_FUNC_FUNCTIONS: dict[str, Function] = {}


def _call_under_func(name: str, *inputs: Any) -> Any:
    return _FUNC_FUNCTIONS[name].apply(*inputs)


def _compiling_under_func() -> bool:
    """Dynamo runs this rather than tracing it, and takes the answer as a constant."""
    torch.compiler.allow_in_graph(_call_under_func)
    return torch._C._are_functorch_transforms_active()


# As decorators, `allow_in_graph` and `assume_constant_result` would import Dynamo, which adds a
# second to `import pointops`. So `allow_in_graph` is called during tracing, and this line replaces
# `assume_constant_result`.
_compiling_under_func._dynamo_marked_constant = True  # type: ignore[attr-defined]
