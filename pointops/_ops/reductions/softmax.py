"""The softmax over rows that share an index, and over runs of rows."""

import math

import torch
from torch import Tensor

from pointops._dispatch.op import Gradient, Op
from pointops._ops.grouping import _accumulator_type, group
from pointops._ops.reductions.reduce import scatter_reduce


def scatter_softmax(features: Tensor, index: Tensor, size: int) -> Tensor:
    """The softmax over the rows of `features` that have the same `index`, for each channel.

    Args:
        features: (total, ...), of any floating type.
        index: (total,), each row's group, in any order. A row of -1 gets 0.
        size: The number of groups.

    Returns:
        (total, ...), of the type of `features`.

    Examples:
        >>> features, index = torch.tensor([3.0, 7, 3, 1]), torch.tensor([0, 1, 0, -1])
        >>> pointops.scatter_softmax(features, index, 2).tolist()
        [0.5, 1.0, 0.5, 0.0]
    """
    shares: Tensor = _scatter_softmax(features, index, size)[0]
    return shares


def segment_softmax(features: Tensor, offsets: Tensor) -> Tensor:
    """The softmax over each run `features[offsets[b] : offsets[b + 1]]`, for each channel.

    Args:
        features: (total, ...), of any floating type.
        offsets: (B + 1,), rising from 0 to `total`.

    Returns:
        (total, ...), of the type of `features`.

    Examples:
        >>> pointops.segment_softmax(torch.tensor([3.0, 3, 7]), torch.tensor([0, 2, 3])).tolist()
        [0.5, 0.5, 1.0]
    """
    shares: Tensor = _segment_softmax(features, offsets)[0]
    return shares


def _gradient(grad: Tensor, features: Tensor, statistics: Tensor, listing: Tensor) -> list[Tensor]:
    return [_backward(grad, features, statistics, listing)]


def _backward_gradient(
    outer: Tensor, grad: Tensor, features: Tensor, statistics: Tensor, listing: Tensor
) -> list[Tensor]:
    """The backward pass is J(g) = y * (g - sum(y * g)) for the shares y, and J is symmetric."""
    index = listing[0]
    size, channels = statistics.shape[1:]
    shares = scatter_softmax(features, index, size)

    def weighted_mean(values: Tensor) -> Tensor:
        sums = scatter_reduce(shares * values, index, size, "sum")
        return group(sums.view(size, channels), index).view(values.shape)

    of_shares = outer * (grad - weighted_mean(grad)) - grad * weighted_mean(outer)
    return [_backward(terms, features, statistics, listing) for terms in (outer, of_shares)]


def _fake(features: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    channels = math.prod(features.shape[1:])
    return (
        features.new_empty(features.shape),
        features.new_empty((2, size, channels), dtype=_accumulator_type(features)),
        features.new_empty((3, features.shape[0]), dtype=torch.int32),
    )


_GRADIENT = Gradient(_gradient, ("shares", "statistics", "listing"))

_scatter_softmax = Op(
    "scatter_softmax", lambda features, index, size, allows_unused: _fake(features, size), _GRADIENT
)
_segment_softmax = Op(
    "segment_softmax", lambda features, offsets: _fake(features, offsets.shape[0] - 1), _GRADIENT
)
_backward = Op(
    "scatter_softmax_backward",
    lambda grad, features, statistics, listing: features.new_empty(features.shape),
    Gradient(_backward_gradient),
)
