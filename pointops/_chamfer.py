"""Exact nearest neighbours, and the Chamfer distance."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointops import _chamfer_grad as grad
from pointops._clouds import Reduction, empty_loss, widened
from pointops._op import Gradient, Op


class NearestNeighbor(NamedTuple):
    dist: Tensor
    idx: Tensor


class ChamferNeighbors(NamedTuple):
    dist1: Tensor
    dist2: Tensor
    idx1: Tensor
    idx2: Tensor


def nearest_neighbor(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    norm: int = 2,
) -> NearestNeighbor:
    """Finds the exact nearest point of `y` for each point of `x`. Ties go to the lowest index.

    Args:
        x: Queries, (B, N, D) or (N, D).
        y: Targets, (B, M, D) or (M, D).
        x_lengths, y_lengths: (B,), the points in use in each cloud. The rest is padding.
        norm: 2 for the squared Euclidean distance, 1 for the Manhattan distance.

    Returns:
        `dist` and `idx`, each (B, N). Padding and queries into an empty cloud get 0 and -1;
        a query that is not finite gets NaN and -1.
    """
    dist, idx, _ = _nearest_neighbor(*widened(x, y), x_lengths, y_lengths, norm)
    return NearestNeighbor(dist, idx)


def chamfer_neighbors(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    norm: int = 2,
) -> ChamferNeighbors:
    """`nearest_neighbor` both ways, in less time than two calls.

    Returns:
        `dist1` and `idx1`, (B, N), from `x` to `y`; `dist2` and `idx2`, (B, M), from `y` to `x`.
    """
    dist1, dist2, idx1, idx2, _, _ = _chamfer_neighbors(*widened(x, y), x_lengths, y_lengths, norm)
    return ChamferNeighbors(dist1, dist2, idx1, idx2)


def chamfer_distance(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    squared: bool = True,
    reduction: Reduction = "mean",
) -> Tensor:
    """The mean distance from `x` to its nearest points in `y`, plus that from `y` to `x`.

    Args:
        x: (B, N, D) or (N, D).
        y: (B, M, D) or (M, D).
        x_lengths, y_lengths: (B,), the points in use in each cloud. The rest is padding.
        squared: Whether the Euclidean distances are squared.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    A pair with an empty side has loss 0, and one with a point that is not finite has loss NaN.
    """
    loss: Tensor = _chamfer_distance(*widened(x, y), x_lengths, y_lengths, squared, reduction)[0]
    return loss


def _per_point(cloud: Tensor, dtype: torch.dtype) -> Tensor:
    return cloud.new_empty(cloud.shape[:-1], dtype=dtype)


def _fake_nearest_neighbor(x: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(_per_point(x, dtype) for dtype in (x.dtype, torch.int64, torch.int32))


def _fake_chamfer_neighbors(x: Tensor, y: Tensor, *_: Any) -> tuple[Tensor, ...]:
    dtypes = (x.dtype, torch.int64, torch.int32)
    return tuple(_per_point(cloud, dtype) for dtype in dtypes for cloud in (x, y))


def _fake_chamfer_distance(x: Tensor, y: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return empty_loss(x, options[-1]), _per_point(x, torch.int32), _per_point(y, torch.int32)


# The last results of each op are its routes: a private copy of the indices, for the backward pass.
_nearest_neighbor = Op(
    "nearest_neighbor",
    _fake_nearest_neighbor,
    Gradient(grad.of_one_way, results=("dist", "idx", "routes")),
)
_chamfer_neighbors = Op(
    "chamfer_neighbors",
    _fake_chamfer_neighbors,
    Gradient(
        grad.of_both_ways,
        results=("dist1", "dist2", "idx1", "idx2", "routes1", "routes2"),
        differentiable=2,
    ),
)
_chamfer_distance = Op(
    "chamfer_distance",
    _fake_chamfer_distance,
    Gradient(grad.of_loss, results=("loss", "routes1", "routes2")),
)
