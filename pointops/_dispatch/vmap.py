"""The two rules for `vmap`. Each returns the results, and the axis that each is mapped over."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Call = Callable[..., Any]


def in_a_loop(call: Call, size: int, in_dims: Sequence[Any], inputs: Sequence[Any]) -> Any:
    """Calls the op once for each index of the mapped axis, and stacks the results on axis 0."""

    def select(value: Any, dim: Any, index: int) -> Any:
        if not isinstance(dim, int):
            return value
        if size == 0:  # There is nothing to select, so one call on zeros gives the results' shapes.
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
    call: Call, size: int, in_dims: Sequence[Any], inputs: Sequence[Any], reduction_at: int | None
) -> Any:
    """Calls an op on padded clouds once, with the mapped axis folded into the batch.

    `Op` says what such an op must be like. `reduction_at` is the position of its `reduced_by`.
    """
    values = list(inputs)
    batch = None
    for place, value in enumerate(inputs):
        if not isinstance(value, Tensor):
            continue
        if (dim := in_dims[place]) != 0:
            value = value.expand(size, *value.shape) if dim is None else value.movedim(dim, 0)
            values[place] = value
        shape = tuple(value.shape)
        if batch is None:
            batch = shape[:-2]
        elif batch not in (shape[:-2], shape):
            return in_a_loop(call, size, in_dims, inputs)
    reduction = "none"
    if reduction_at is not None:
        reduction, values[reduction_at] = values[reduction_at], "none"
    # Bad arguments go to the loop too, where the op reports them as the user gave them.
    if not batch or len(batch) > 2 or 0 in batch or reduction not in ("none", "mean", "sum"):
        return in_a_loop(call, size, in_dims, inputs)

    if len(batch) == 1:  # The op was given one cloud, so the mapped axis becomes its batch.
        return _with_out_dims(call(*values))
    found = call(*(v.flatten(0, 1) if isinstance(v, Tensor) else v for v in values))
    results = [found] if isinstance(found, Tensor) else list(found)
    results = [result.unflatten(0, batch) if result.shape[0] else result for result in results]
    if reduction != "none":
        results[0] = results[0].mean(1) if reduction == "mean" else results[0].sum(1)
    return _with_out_dims(results[0] if isinstance(found, Tensor) else tuple(results))


def _with_out_dims(found: Any) -> Any:
    """Empty placeholders are not mapped."""
    if isinstance(found, Tensor):
        return found, 0
    return found, tuple([0 if result.shape[0] else None for result in found])
