"""`vmap` of an op. Its two rules return the results, and the axis that each is mapped over."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter

Call = Callable[..., Any]


def is_innermost() -> bool:
    return _functorch.peek_interpreter_stack().key() == _functorch.TransformType.Vmap


def apply_rule(call: Call, rule: Call, inputs: Sequence[Any]) -> Any:
    """Does what PyTorch does with a registered rule, in a fraction of its host time."""
    interpreter: Any = retrieve_current_functorch_interpreter()
    level = interpreter.level()
    values, in_dims = zip(
        *(
            _functorch._unwrap_batched(v, level) if isinstance(v, Tensor) else (v, None)
            for v in inputs
        ),
        strict=True,
    )
    with interpreter.lower():
        if all(dim is None for dim in in_dims):
            return call(*values)
        results, out_dims = rule(call, interpreter.batch_size(), in_dims, values)
    if isinstance(results, Tensor):
        return _functorch._add_batch_dim(results, 0, level)
    return tuple(
        result if dim is None else _functorch._add_batch_dim(result, dim, level)
        for result, dim in zip(results, out_dims, strict=True)
    )


def in_a_loop(call: Call, size: int, in_dims: Sequence[Any], inputs: Sequence[Any]) -> Any:
    """Calls the op once for each index of the mapped axis, and stacks the results on axis 0.

    Summing an empty axis gives zeros, and one call on those gives the results' shapes.
    """

    def select(value: Any, dim: Any, index: int) -> Any:
        if not isinstance(dim, int):
            return value
        if size == 0:
            return value.sum(dim, dtype=value.dtype)
        return value.select(dim, index)

    def stack(results: Sequence[Tensor]) -> Tensor:
        stacked = torch.stack(list(results))
        return stacked if size else stacked[:0]

    calls = [
        call(*(select(*pair, index) for pair in zip(inputs, in_dims, strict=True)))
        for index in range(max(size, 1))
    ]
    if isinstance(calls[0], Tensor):
        return stack(calls), 0
    return tuple(map(stack, zip(*calls, strict=True))), (0,) * len(calls[0])


def folded(
    call: Call, size: int, in_dims: Sequence[Any], inputs: Sequence[Any], names: Sequence[str]
) -> Any:
    """Calls an op on padded clouds once, with the mapped axis folded into the batch.

    The op's first argument is (B, N, D) or (N, D). With the former, all its tensors and results
    start with B, but for a first result that a `reduction` reduces and empty placeholders.
    """
    arguments = {
        name: _mapped_first(value, dim, size)
        for name, value, dim in zip(names, inputs, in_dims, strict=False)
    }
    if not _can_fold(arguments):
        return in_a_loop(call, size, in_dims, inputs)
    first = arguments[names[0]]
    batch = first.shape[:-2]
    reduction = arguments.get("reduction", "none")
    if reduction != "none":
        arguments["reduction"] = "none"
    if len(batch) == 2:
        arguments = {
            n: v.flatten(0, 1) if isinstance(v, Tensor) else v for n, v in arguments.items()
        }

    found = call(*arguments.values())
    results = [found] if isinstance(found, Tensor) else list(found)
    out_dims = tuple(0 if result.shape[0] else None for result in results)
    if len(batch) == 2:
        results = [result.unflatten(0, batch) if result.shape[0] else result for result in results]
        if reduction != "none":
            results[0] = results[0].mean(1) if reduction == "mean" else results[0].sum(1)
    return (results[0], 0) if isinstance(found, Tensor) else (tuple(results), out_dims)


def _mapped_first(value: Any, dim: Any, size: int) -> Any:
    if not isinstance(value, Tensor) or dim == 0:
        return value
    return value.expand(size, *value.shape) if dim is None else value.movedim(dim, 0)


def _can_fold(arguments: dict[str, Any]) -> bool:
    """Bad arguments go the slow way too, where the op reports them as the user gave them."""
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    first = next(iter(tensors.values()))
    batch = first.shape[:-2]
    return (
        len(batch) in (1, 2)
        and 0 not in batch
        and arguments.get("reduction", "none") in ("none", "mean", "sum")
        and not any(name.endswith(("offsets", "bvh")) for name in tensors)
        and all(
            value.shape[: len(batch)] == batch and value.dim() in (len(batch), first.dim())
            for value in tensors.values()
        )
    )
