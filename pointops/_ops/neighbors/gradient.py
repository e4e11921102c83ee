"""The gradients of distances to neighbours.

A kernel computes them, unless they must be differentiable themselves. Then PyTorch's own gather
and scatter do.

Saved indices are the searches' private copy of their indices: see csrc/spatial/search/search.h.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pointops._dispatch.op import Op
from pointops._ops._shared.clouds import empty_grads
from pointops._ops._shared.packed import cloud_indices

Grads = tuple[Tensor, Tensor]
Slope = Callable[[Tensor], Tensor]
"""From a difference of points to the gradient of their distance."""

NO_NEIGHBOR = -1


def one_way(grad: Tensor, x: Tensor, y: Tensor, saved_idx: Tensor, norm: int) -> Grads:
    """`grad` and `saved_idx` are (..., N) for one neighbour, and (..., N, k) for k."""
    if saved_idx.dim() != grad.dim():
        raise RuntimeError("this search was traced without gradients: trace it with them")
    return both_ways(grad, None, x, y, saved_idx, None, norm)


def both_ways(
    grad1: Tensor | None,
    grad2: Tensor | None,
    x: Tensor,
    y: Tensor,
    saved_idx1: Tensor,
    saved_idx2: Tensor | None,
    norm: int,
) -> Grads:
    if grad1 is None:
        grad1 = x.new_zeros(()).expand(saved_idx1.shape)
    if not torch.is_grad_enabled():
        grads: Grads = _neighbors_backward(grad1, grad2, x, y, saved_idx1, saved_idx2, norm)
        return grads
    slope = torch.sign if norm == 1 else squared_slope
    return both_ways_in_torch(grad1, grad2, x, y, saved_idx1, saved_idx2, slope)


def squared_slope(difference: Tensor) -> Tensor:
    return 2 * difference


def euclidean_slope(difference: Tensor) -> Tensor:
    squared = difference.square().sum(-1, keepdim=True)
    return torch.where(squared > 0, difference * torch.where(squared > 0, squared, 1).rsqrt(), 0)


def mean_backward(grad: Tensor, saved_idx: Tensor, offsets: Tensor | None) -> Tensor:
    """The gradient of each point's distance, from that of its cloud's mean."""
    if offsets is not None:
        return (grad / offsets.diff().clamp(min=1))[cloud_indices(offsets, saved_idx.shape[0])]
    lengths = (saved_idx != NO_NEIGHBOR).sum(-1, keepdim=True)
    return grad.unsqueeze(-1) / lengths.clamp(min=1)


def both_ways_in_torch(
    weights1: Tensor,
    weights2: Tensor | None,
    x: Tensor,
    y: Tensor,
    saved_idx1: Tensor,
    saved_idx2: Tensor | None,
    slope: Slope,
) -> Grads:
    x_as_query, y_as_target = _one_way_in_torch(weights1, x, y, saved_idx1, slope)
    if weights2 is None or saved_idx2 is None:
        return x_as_query, y_as_target
    y_as_query, x_as_target = _one_way_in_torch(weights2, y, x, saved_idx2, slope)
    return x_as_query + x_as_target, y_as_query + y_as_target


def _one_way_in_torch(
    weights: Tensor, queries: Tensor, targets: Tensor, saved_idx: Tensor, slope: Slope
) -> Grads:
    """The rule of `DistanceGradient` in csrc/ops/neighbors/gradient.h."""
    if targets.shape[-2] == 0:
        return torch.zeros_like(queries), torch.zeros_like(targets)
    if saved_idx.dim() < queries.dim():
        weights, saved_idx = weights.unsqueeze(-1), saved_idx.unsqueeze(-1)
    weights, saved_idx = weights.unsqueeze(-1), saved_idx.unsqueeze(-1)  # (..., N, k, 1)
    found, is_nan = saved_idx >= 0, saved_idx < NO_NEIGHBOR

    rows = torch.where(is_nan, -2 - saved_idx, saved_idx.clamp(min=0)).long().flatten(-3, -2)
    rows = rows.expand(*rows.shape[:-1], queries.shape[-1])
    neighbors = targets.gather(-2, rows).reshape(*saved_idx.shape[:-1], queries.shape[-1])
    difference = torch.where(found, queries.unsqueeze(-2) - neighbors, 0)

    terms = torch.where(found, weights, 0) * slope(difference)
    terms = torch.where(is_nan & (weights != 0), torch.nan, terms)
    sums = torch.zeros_like(targets, dtype=torch.float64)  # One target may get millions of terms.
    sums = sums.scatter_add(-2, rows, -terms.flatten(-3, -2).double())
    return terms.sum(-2), sums.to(targets.dtype)


def _fake_neighbors_backward(grad1: Tensor, grad2: Any, x: Tensor, y: Tensor, *_: Any) -> Grads:
    return empty_grads(x, y)


_neighbors_backward = Op("neighbors_backward", _fake_neighbors_backward)
