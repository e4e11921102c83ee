"""The gradients of nearest-neighbour distances.

A kernel finds them, unless they must be differentiable themselves, or repeat exactly on CUDA, where
the kernel adds with atomics. PyTorch's own gather and scatter do both.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from pointops._clouds import empty_grads, fake_loss_backward
from pointops._op import Op

Grads = tuple[Tensor, Tensor]
Metric = Literal["manhattan", "squared", "euclidean"]

# Routes that are not a neighbour's index, as in csrc/chamfer/chamfer.h.
_IDLE = -1
_NON_FINITE = -2


def of_one_way(grad: Tensor, x: Tensor, y: Tensor, routes: Tensor, norm: int) -> Grads:
    return of_both_ways(grad, None, x, y, routes, None, norm)


def of_both_ways(
    grad1: Tensor | None,
    grad2: Tensor | None,
    x: Tensor,
    y: Tensor,
    routes1: Tensor,
    routes2: Tensor | None,
    norm: int,
) -> Grads:
    if grad1 is None:
        grad1 = x.new_zeros(()).expand(routes1.shape)
    if _kernel_serves(x):
        grads: Grads = _neighbors_backward(grad1, grad2, x, y, routes1, routes2, norm)
        return grads
    metric: Metric = "manhattan" if norm == 1 else "squared"
    if grad2 is None or routes2 is None:
        return _pull(grad1, x, y, routes1, metric)
    return _pull_both(grad1, grad2, x, y, routes1, routes2, metric)


def of_loss(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    routes1: Tensor,
    routes2: Tensor,
    squared: bool,
    reduction: str,
) -> Grads:
    if _kernel_serves(x):
        grads: Grads = _chamfer_distance_backward(
            grad, x, y, x_lengths, y_lengths, routes1, routes2, squared, reduction
        )
        return grads
    if reduction == "mean" and x.dim() == 3:
        grad = grad / max(x.shape[0], 1)
    weights1, weights2 = (
        grad.unsqueeze(-1) / (routes != _IDLE).sum(-1, keepdim=True).clamp(min=1)
        for routes in (routes1, routes2)
    )
    metric: Metric = "squared" if squared else "euclidean"
    return _pull_both(weights1, weights2, x, y, routes1, routes2, metric)


def _kernel_serves(x: Tensor) -> bool:
    must_repeat = x.is_cuda and torch.are_deterministic_algorithms_enabled()
    return not (torch.is_grad_enabled() or must_repeat)


def _pull_both(
    weights1: Tensor,
    weights2: Tensor,
    x: Tensor,
    y: Tensor,
    routes1: Tensor,
    routes2: Tensor,
    metric: Metric,
) -> Grads:
    x_as_query, y_as_target = _pull(weights1, x, y, routes1, metric)
    y_as_query, x_as_target = _pull(weights2, y, x, routes2, metric)
    return x_as_query + x_as_target, y_as_query + y_as_target


def _pull(
    weights: Tensor, queries: Tensor, targets: Tensor, routes: Tensor, metric: Metric
) -> Grads:
    """The gradients of both clouds from one direction, by the rule of `Pull` in chamfer.h."""
    if targets.shape[-2] == 0:
        return torch.zeros_like(queries), torch.zeros_like(targets)
    weights, routes = weights.unsqueeze(-1), routes.unsqueeze(-1)
    index = routes.clamp(min=0).long().expand(queries.shape)
    difference = torch.where(routes >= 0, queries - targets.gather(-2, index), 0)
    if metric == "manhattan":
        slope = difference.sign()
    elif metric == "squared":
        slope = 2 * difference
    else:
        squared = difference.square().sum(-1, keepdim=True)
        slope = torch.where(
            squared > 0, difference * torch.where(squared > 0, squared, 1).rsqrt(), 0
        )
    pull = torch.where(routes >= 0, weights, 0) * slope
    pull = torch.where((routes == _NON_FINITE) & (weights != 0), torch.nan, pull)
    return pull, torch.zeros_like(targets).scatter_add(-2, index, -pull)


def _fake_neighbors_backward(grad1: Tensor, grad2: Any, x: Tensor, y: Tensor, *_: Any) -> Grads:
    return empty_grads(x, y)


_neighbors_backward = Op("neighbors_backward", _fake_neighbors_backward)
_chamfer_distance_backward = Op("chamfer_distance_backward", fake_loss_backward)
