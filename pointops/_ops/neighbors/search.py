"""Exact neighbour search: the nearest point, the k nearest, and those within a radius."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.eager import is_differentiated, is_eager
from pointops._dispatch.op import Gradient, Op
from pointops._ops.neighbors import gradient as grad
from pointops._ops.neighbors.index import NeighborIndex, search_arguments


class NearestNeighbor(NamedTuple):
    """The nearest target of each query."""

    dist: Tensor
    """(B, N), the squared Euclidean or the Manhattan distance."""
    idx: Tensor
    """(B, N), the target's index, or -1."""


class KNearestNeighbors(NamedTuple):
    """The nearest targets of each query, closest first."""

    dist: Tensor
    """(B, N, k), the squared Euclidean or the Manhattan distances."""
    idx: Tensor
    """(B, N, k), the targets' indices, and then -1."""


class RadiusNeighbors(NamedTuple):
    """The targets within a radius of each query."""

    dist: Tensor
    """(B, N, max_neighbors), the squared distances."""
    idx: Tensor
    """(B, N, max_neighbors), the targets' indices, and then -1."""
    count: Tensor  # type: ignore[assignment]  # Hides tuple.count.
    """(B, N), the slots used."""


def nearest_neighbor(
    x: Tensor,
    y: Tensor | NeighborIndex,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
    norm: int = 2,
) -> NearestNeighbor:
    """Finds the exact nearest point of `y` for each point of `x`. Ties go to the lowest index.

    Args:
        x: Queries, (B, N, D) or (N, D).
        y: Targets, (B, M, D) or (M, D), or a `NeighborIndex` of them.
        x_lengths: (B,), the points in use in each cloud of `x`. The rest is padding.
        y_lengths: (B,), the same for `y`.
        x_offsets: (B + 1,), for a packed batch, whose clouds lie end to end in `x`, (total, D).
        y_offsets: (B + 1,), the same for `y`. The indices are then rows of `y`.
        norm: 2 for the squared Euclidean distance, 1 for the Manhattan distance.

    Returns:
        `dist` and `idx`, each (B, N) or (N,). Padding and queries into an empty cloud get 0 and
        -1; a query that is not finite gets NaN and -1.

    Examples:
        >>> y = torch.tensor([[0.0, 0], [5, 0], [1, 0]])
        >>> pointops.nearest_neighbor(torch.tensor([[3.5, 0]]), y)
        NearestNeighbor(dist=tensor([2.2500]), idx=tensor([1]))
    """
    arguments = search_arguments(x, y, x_lengths, y_lengths, x_offsets, y_offsets)
    dist, idx, _ = _nearest_neighbor(*arguments[:4], norm, *arguments[4:])
    return NearestNeighbor(dist, idx)


def knn(
    x: Tensor,
    y: Tensor | NeighborIndex,
    k: int,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
    norm: int = 2,
) -> KNearestNeighbors:
    """Finds the exact `k` nearest points of `y` for each point of `x`.

    Lengths, offsets and `norm` are as in `nearest_neighbor`.

    Args:
        x: Queries, (B, N, D) or (N, D).
        y: Targets, (B, M, D) or (M, D), or a `NeighborIndex` of them. In `knn(x, x, k)`, a point
            is its own neighbour.
        k: 1 or more. It may exceed M.

    Returns:
        `dist` and `idx`, each (B, N, k) or (N, k). Rows rise by distance, then by index. Unused
        slots hold 0 and -1; those of a query that is not finite hold NaN and -1.

    Examples:
        >>> y = torch.tensor([[0.0, 0], [5, 0], [1, 0]])
        >>> pointops.knn(torch.tensor([[4.0, 0]]), y, 2)
        KNearestNeighbors(dist=tensor([[1., 9.]]), idx=tensor([[1, 2]]))
    """
    arguments = search_arguments(x, y, x_lengths, y_lengths, x_offsets, y_offsets)
    dist, idx, _ = _knn(*arguments, k, norm, _may_need_grad(*arguments[:2]))
    return KNearestNeighbors(dist, idx)


def radius_neighbors(
    x: Tensor,
    y: Tensor | NeighborIndex,
    radius: float,
    max_neighbors: int,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
    order: Literal["nearest", "index"] = "nearest",
) -> RadiusNeighbors:
    """Finds the points of `y` that lie strictly within `radius` of each point of `x`.

    Lengths and offsets are as in `nearest_neighbor`.

    Args:
        x: Queries, (B, N, D) or (N, D).
        y: Targets, (B, M, D) or (M, D), or a `NeighborIndex` of them.
        radius: 0 or more, and not squared. A point is within it if `dist < radius * radius`, in
            the type of `dist`.
        max_neighbors: K, the slots of each query; 1 or more.
        order: "nearest" keeps the K nearest, as `knn` orders them. "index" keeps the K of lowest
            index, in that order, as PointNet++'s ball query does.

    Returns:
        Squared `dist` and `idx`, each (B, N, K) or (N, K), filled as in `knn`; and `count`, (B, N)
        or (N,), the slots used.

    Examples:
        >>> y = torch.tensor([[0.9], [0.8], [0.1], [0.2], [7.0]])
        >>> pointops.radius_neighbors(torch.zeros(1, 1), y, 1.0, 2).idx
        tensor([[2, 3]])
        >>> pointops.radius_neighbors(torch.zeros(1, 1), y, 1.0, 5, order="index").idx
        tensor([[ 0,  1,  2,  3, -1]])
    """
    arguments = search_arguments(x, y, x_lengths, y_lengths, x_offsets, y_offsets)
    dist, idx, count, _ = _radius_neighbors(
        *arguments, radius, max_neighbors, order, _may_need_grad(*arguments[:2])
    )
    return RadiusNeighbors(dist, idx, count)


def _may_need_grad(*clouds: Any) -> bool:
    """If not, a search skips its saved indices, which are a quarter of what it writes."""
    # A recorded program may be run with other flags, and torch.func hides the outer ones.
    return not is_eager() or is_differentiated(*clouds)


def _fake_nearest_neighbor(x: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape[:-1], dtype=t) for t in (x.dtype, torch.int64, torch.int32))


def _fake_top_k(x: Tensor, k: int, for_backward: bool) -> tuple[Tensor, Tensor, Tensor]:
    shape = (*x.shape[:-1], k)
    saved_idx = x.new_empty(shape if for_backward else (0,), dtype=torch.int32)
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64), saved_idx


def _fake_knn(x: Tensor, *others: Any) -> tuple[Tensor, ...]:
    k, _norm, for_backward = others[-3:]
    return _fake_top_k(x, k, for_backward)


def _fake_radius_neighbors(x: Tensor, *others: Any) -> tuple[Tensor, ...]:
    max_neighbors, _order, for_backward = others[-3:]
    dist, idx, saved_idx = _fake_top_k(x, max_neighbors, for_backward)
    return dist, idx, idx.new_empty(x.shape[:-1]), saved_idx


_nearest_neighbor = Op(
    "nearest_neighbor",
    _fake_nearest_neighbor,
    Gradient(grad.one_way, results=("dist", "idx", "saved_idx")),
    folds=True,
)
_knn = Op(
    "knn", _fake_knn, Gradient(grad.one_way, results=("dist", "idx", "saved_idx")), folds=True
)
_radius_neighbors = Op(
    "radius_neighbors",
    _fake_radius_neighbors,
    Gradient(
        lambda grad_dist, x, y, saved_idx: grad.one_way(grad_dist, x, y, saved_idx, norm=2),
        results=("dist", "idx", "count", "saved_idx"),
    ),
    folds=True,
    varying=True,
)
