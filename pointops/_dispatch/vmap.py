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
    values = [
        value if dim == 0 or not isinstance(value, Tensor) else _mapped_first(value, dim, size)
        for value, dim in zip(inputs, in_dims, strict=True)
    ]
    batch = values[0].shape[:-2]
    reduction = "none"
    if reduction_at is not None:
        reduction, values[reduction_at] = values[reduction_at], "none"
    # Bad arguments go to the loop too, where the op reports them as the user gave them.
    if reduction not in ("none", "mean", "sum") or not _all_start_with(batch, values):
        return in_a_loop(call, size, in_dims, inputs)

    is_batch = len(batch) == 2  # If not, the op was given one cloud, and the mapped axis is B.
    if is_batch:
        values = [value.flatten(0, 1) if isinstance(value, Tensor) else value for value in values]
    found = call(*values)
    results = [found] if isinstance(found, Tensor) else list(found)
    out_dims: Any = tuple([0 if result.shape[0] else None for result in results])
    if None not in out_dims:
        out_dims = 0  # PyTorch takes longer over a tuple.
    if is_batch:
        results = [result.unflatten(0, batch) if result.shape[0] else result for result in results]
        if reduction != "none":
            results[0] = results[0].mean(1) if reduction == "mean" else results[0].sum(1)
    return (results[0], 0) if isinstance(found, Tensor) else (tuple(results), out_dims)


def _mapped_first(value: Tensor, dim: int | None, size: int) -> Tensor:
    return value.expand(size, *value.shape) if dim is None else value.movedim(dim, 0)


def _all_start_with(batch: torch.Size, values: Sequence[Any]) -> bool:
    """Whether each tensor holds one number or one matrix for each cloud."""
    if len(batch) not in (1, 2) or 0 in batch:
        return False
    shapes = [value.shape for value in values if isinstance(value, Tensor)]
    return all(shape == batch or shape[:-2] == batch for shape in shapes)
