"""Sums, means and extremes over neighbours, over rows that share an index, and over runs of rows.

Each op also returns a record for its backward pass: the counts of a mean, or the slots that won an
extreme. Given that record, both passes are linear and each is the other's gradient.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, overload

import torch
from torch import Tensor
from torch.nn.functional import pad

from pointops._dispatch.eager import is_differentiated
from pointops._dispatch.op import Gradient, Op
from pointops._ops._shared.checks import is_recording


class Extreme(NamedTuple):
    """The maximum or minimum of each group, and where it was found."""

    values: Tensor
    """0 for an empty group."""
    rows: Tensor
    """Shaped as `values`, int64: the row of the features that has the value, or -1."""


@overload
def group_reduce(
    features: Tensor, idx: Tensor, reduce: str, *, return_index: Literal[False] = False
) -> Tensor: ...
@overload
def group_reduce(
    features: Tensor, idx: Tensor, reduce: str, *, return_index: Literal[True]
) -> Extreme: ...
def group_reduce(
    features: Tensor, idx: Tensor, reduce: str, *, return_index: bool = False
) -> Tensor | Extreme:
    """`group(features, idx)` reduced over the last axis of `idx`, and never stored.

    Args:
        features: (B, N, C), or flat (total, C). Integers work too, but for the mean.
        idx: (B, ..., K), or for flat features (..., K). A slot of -1 is left out, of counts too.
        reduce: "sum", "mean", "max" or "min". A tie goes to the first slot, which alone gets the
            gradient. NaN wins.
        return_index: For "max" and "min", whether to return the entries of `idx` that won.

    Returns:
        (B, ..., C) or (..., C), of the type of `features`, with 0 where no slot is used. With
        `return_index`, an `Extreme`.

    Examples:
        >>> features = torch.tensor([[-1.0, 2], [-3, 4]])
        >>> idx = torch.tensor([[0, 1], [1, -1], [-1, -1]])
        >>> pointops.group_reduce(features, idx, "max").tolist()
        [[-1.0, 4.0], [-3.0, 4.0], [0.0, 0.0]]
    """
    finds_winners = _needs_winners(features, reduce, return_index)
    values, slots = _group_reduce(features, idx, reduce, False, finds_winners)
    return Extreme(values, _winning_rows(idx, slots)) if return_index else values


@overload
def scatter_reduce(
    features: Tensor, index: Tensor, size: int, reduce: str, *, return_index: Literal[False] = False
) -> Tensor: ...
@overload
def scatter_reduce(
    features: Tensor, index: Tensor, size: int, reduce: str, *, return_index: Literal[True]
) -> Extreme: ...
def scatter_reduce(
    features: Tensor, index: Tensor, size: int, reduce: str, *, return_index: bool = False
) -> Tensor | Extreme:
    """Reduces the rows of `features` that have the same `index`, such as a voxel's points.

    Args:
        features: (total, ...). Integers work too, but for the mean.
        index: (total,), each row's group, in any order. A row of -1 is left out, of counts too.
        size: G, the number of groups.
        reduce: "sum", "mean", "max" or "min". A tie goes to the lowest row, which alone gets the
            gradient. NaN wins.
        return_index: For "max" and "min", whether to return the rows that won.

    Returns:
        (G, ...), of the type of `features`, with 0 for an empty group. With `return_index`, an
        `Extreme`.

    Examples:
        >>> features, index = torch.tensor([1.0, 5, 2, 9]), torch.tensor([2, 0, 2, -1])
        >>> pointops.scatter_reduce(features, index, 3, "mean").tolist()
        [5.0, 0.0, 1.5]
        >>> pointops.scatter_reduce(features, index, 3, "max", return_index=True).rows.tolist()
        [1, -1, 2]
    """
    finds_winners = _needs_winners(features, reduce, return_index)
    values, rows = _scatter_reduce(features, index, size, reduce, True, finds_winners)
    return Extreme(values, rows.long()) if return_index else values


@overload
def segment_reduce(
    features: Tensor, offsets: Tensor, reduce: str, *, return_index: Literal[False] = False
) -> Tensor: ...
@overload
def segment_reduce(
    features: Tensor, offsets: Tensor, reduce: str, *, return_index: Literal[True]
) -> Extreme: ...
def segment_reduce(
    features: Tensor, offsets: Tensor, reduce: str, *, return_index: bool = False
) -> Tensor | Extreme:
    """Reduces each run `features[offsets[b] : offsets[b + 1]]`, such as a packed batch's clouds.

    Args:
        features: (total, ...). Integers work too, but for the mean.
        offsets: (B + 1,), rising from 0 to `total`.
        reduce: "sum", "mean", "max" or "min". A tie goes to the lowest row, which alone gets the
            gradient. NaN wins.
        return_index: For "max" and "min", whether to return the rows of `features` that won.

    Returns:
        (B, ...), of the type of `features`, with 0 for an empty run. With `return_index`, an
        `Extreme`.

    Examples:
        >>> features, offsets = torch.tensor([1, 5, 2, 9]), torch.tensor([0, 3, 3, 4])
        >>> pointops.segment_reduce(features, offsets, "sum").tolist()
        [8, 0, 9]
    """
    finds_winners = _needs_winners(features, reduce, return_index)
    values, rows, _ = _segment_reduce(features, offsets, reduce, True, finds_winners)
    return Extreme(values, rows.long()) if return_index else values


def repeatable_group_reduce(features: Tensor, idx: Tensor, reduce: str) -> Tensor:
    """`group_reduce`, with a gradient that repeats bit for bit outside deterministic mode too."""
    values: Tensor = _group_reduce(features, idx, reduce, True, _needs_winners(features, reduce))[0]
    return values


def _needs_winners(features: Tensor, reduce: str, return_index: bool = False) -> bool:
    """An extreme's record is as large as its result, so eager inference goes without."""
    if return_index and reduce not in ("max", "min"):
        raise ValueError(f"return_index needs reduce to be 'max' or 'min', got {reduce!r}")
    # In a graph or under a transform, `requires_grad` does not tell whether a gradient will come.
    if return_index or is_recording() or torch._C._are_functorch_transforms_active():
        return True
    return is_differentiated(features)


def _winning_rows(idx: Tensor, slots: Tensor) -> Tensor:
    return pad(idx.flatten().long(), (1, 0), value=-1)[slots + 1]


def _take_winners(rows: Tensor, winners: Tensor) -> Tensor:
    """`rows[winners[i, c], c]` along the second last axis, with 0 for -1."""
    return pad(rows, (0, 0, 1, 0)).gather(-2, winners.long() + 1)


def _scatter_gradient(grad: Tensor, index: Tensor, record: Tensor, reduce: str) -> list[Tensor]:
    return [_scatter_backward(grad, index, record, reduce)]


def _scatter_backward_gradient(
    outer: Tensor, index: Tensor, record: Tensor, reduce: str, grad_shape: Sequence[int]
) -> list[Tensor]:
    if reduce in ("sum", "mean"):
        return [_scatter_reduce(outer, index, grad_shape[0], reduce)[0]]
    channels = math.prod(grad_shape[1:])
    winners = record.reshape(grad_shape[0], channels)
    return [_take_winners(outer.reshape(outer.shape[0], channels), winners).view(grad_shape)]


def _group_gradient(
    grad: Tensor,
    idx: Tensor,
    record: Tensor,
    reduce: str,
    features_shape: Sequence[int],
    repeatable: bool,
) -> list[Tensor]:
    return [_group_backward(grad, idx, record, reduce, features_shape, repeatable)]


def _group_backward_gradient(
    outer: Tensor, idx: Tensor, record: Tensor, reduce: str, repeatable: bool
) -> list[Tensor]:
    if reduce in ("sum", "mean"):
        return [_group_reduce(outer, idx, reduce, repeatable)[0]]
    queries = math.prod(record.shape[outer.dim() - 2 : -1])
    rows = _winning_rows(idx, record).reshape(*outer.shape[:-2], queries, outer.shape[-1])
    return [_take_winners(outer, rows).view(record.shape)]


def _fake_results(
    features: Tensor,
    groups: Sequence[int],
    row_shape: Sequence[int],
    reduce: str,
    finds_winners: bool,
) -> tuple[Tensor, Tensor]:
    shape = (*groups, *row_shape)
    record_shape = {"sum": (0,), "mean": groups}.get(reduce, shape if finds_winners else (0,))
    return features.new_empty(shape), features.new_empty(record_shape, dtype=torch.int32)


def _fake_group(
    features: Tensor, idx: Tensor, reduce: str, _: bool, finds_winners: bool
) -> tuple[Tensor, Tensor]:
    return _fake_results(features, idx.shape[:-1], features.shape[-1:], reduce, finds_winners)


def _fake_scatter(
    features: Tensor, index: Tensor, size: int, reduce: str, _: bool, finds_winners: bool
) -> tuple[Tensor, Tensor]:
    return _fake_results(features, (size,), features.shape[1:], reduce, finds_winners)


def _fake_segment(
    features: Tensor, offsets: Tensor, reduce: str, _: bool, finds_winners: bool
) -> tuple[Tensor, ...]:
    results = _fake_results(
        features, (offsets.shape[0] - 1,), features.shape[1:], reduce, finds_winners
    )
    return *results, features.new_empty(features.shape[:1], dtype=torch.int32)


_group_reduce = Op("group_reduce", _fake_group, Gradient(_group_gradient, ("values", "record")))
_scatter_reduce = Op(
    "scatter_reduce", _fake_scatter, Gradient(_scatter_gradient, ("values", "record"))
)
_segment_reduce = Op(
    "segment_reduce", _fake_segment, Gradient(_scatter_gradient, ("values", "record", "index"))
)
_group_backward = Op(
    "group_reduce_backward",
    lambda grad, idx, record, reduce, features_shape, repeatable: grad.new_empty(features_shape),
    Gradient(_group_backward_gradient),
)
_scatter_backward = Op(
    "scatter_reduce_backward",
    lambda grad, index, record, reduce: grad.new_empty((index.shape[0], *grad.shape[1:])),
    Gradient(_scatter_backward_gradient),
)
