"""Points in rotated boxes, and pooling over them.

A box is `[x, y, z, dx, dy, dz, heading]`: its centre, its full size, and an anticlockwise turn
about z.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.op import NO_GRADIENT, Gradient, Op
from pointops._ops._shared.clouds import widened


def roi_mask(xyz: Tensor, boxes: Tensor, batch_indices: Tensor) -> Tensor:
    """Which points of its scene each box holds.

    Args:
        xyz: (B, N, 3).
        boxes: (R, 7), each `[x, y, z, dx, dy, dz, heading]`. They may overlap.
        batch_indices: (R,), the scene of each box, in any order.

    Returns:
        (R, N), bool.

    Examples:
        >>> xyz = torch.tensor([[[-1.0, 0, 0], [1, 0, 0], [5, 0, 0]]])
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]])
        >>> pointops.roi_mask(xyz, boxes, torch.tensor([0]))
        tensor([[ True,  True, False]])
    """
    mask: Tensor = roi_mask_op(*widened(xyz, boxes), batch_indices)
    return mask


def roi_avg_pool(features: Tensor, mask: Tensor, batch_indices: Tensor) -> Tensor:
    """The mean of the features that each row of `mask` selects.

    Args:
        features: (B, N, C). They get gradients.
        mask: (R, N), bool or uint8.
        batch_indices: (R,), the scene of each row.

    Returns:
        (R, C), with zeros for a row that selects nothing.

    Examples:
        >>> features = torch.tensor([[[2.0], [4], [100]]])
        >>> pointops.roi_avg_pool(features, torch.tensor([[True, True, False]]), torch.tensor([0]))
        tensor([[3.]])
    """
    pooled: Tensor = _mask_pool(features, mask, batch_indices, "mean")[0]
    return pooled


def roi_pool(
    xyz: Tensor,
    features: Tensor,
    boxes: Tensor,
    batch_indices: Tensor,
    *,
    reduce: Literal["mean", "sum", "max"] = "mean",
) -> Tensor:
    """Pools the features of the points in each box, without building a mask.

    Args:
        xyz: (B, N, 3).
        features: (B, N, C). They get gradients; a tied maximum goes to the lowest index.
        boxes: (R, 7), each `[x, y, z, dx, dy, dz, heading]`. An empty one pools to zeros.
        batch_indices: (R,), the scene of each box, in any order.
        reduce: How the features in a box are combined.

    Returns:
        (R, C), of the type of `features`.

    Examples:
        >>> xyz = torch.tensor([[[-1.0, 0, 0], [1, 0, 0], [5, 0, 0]]])
        >>> features = torch.tensor([[[2.0], [4], [100]]])
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]])
        >>> pointops.roi_pool(xyz, features, boxes, torch.tensor([0]), reduce="max")
        tensor([[4.]])
    """
    pooled: Tensor = _roi_pool(features, *_geometry(xyz, boxes), batch_indices, reduce)[0]
    return pooled


def roi_grid_pool(
    xyz: Tensor,
    features: Tensor,
    boxes: Tensor,
    batch_indices: Tensor,
    grid: int | Sequence[int],
    *,
    reduce: Literal["mean", "sum", "max"] = "max",
    max_points: int | None = None,
) -> Tensor:
    """Cuts each box into cells along its own axes, and pools the features in each.

    Args:
        xyz: (B, N, 3).
        features: (B, N, C). They get gradients; a tied maximum goes to the lowest index.
        boxes: (R, 7), each `[x, y, z, dx, dy, dz, heading]`.
        batch_indices: (R,), the scene of each box, in any order.
        grid: The cells along each axis, as one int or three. An empty cell pools to zeros.
        reduce: How the features in a cell are combined.
        max_points: A cell sees only that many points, those of lowest index.

    Returns:
        (R, gx, gy, gz, C), of the type of `features`.

    Examples:
        >>> xyz = torch.tensor([[[-1.0, 0, 0], [1, 0, 0], [1.5, 0, 0]]])
        >>> features = torch.tensor([[[7.0], [2], [3]]])
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]])
        >>> pointops.roi_grid_pool(xyz, features, boxes, torch.tensor([0]), (2, 1, 1)).flatten()
        tensor([7., 3.])
    """
    sizes = list(grid) if isinstance(grid, Sequence) else [grid] * 3
    pooled: Tensor = _roi_grid_pool(
        features, *_geometry(xyz, boxes), batch_indices, sizes, reduce, max_points
    )[0]
    return pooled


class RoiPoints(NamedTuple):
    """The points in each of R boxes."""

    idx: Tensor
    """(R, max_points), rising rows of the flattened (B * N) points, and then -1."""
    count: Tensor  # type: ignore[assignment]  # It hides tuple.count.
    """(R,), the slots used."""


def roi_points(xyz: Tensor, boxes: Tensor, batch_indices: Tensor, max_points: int) -> RoiPoints:
    """Lists the first `max_points` points in each box, for `group(features.flatten(0, 1), idx)`.

    Args:
        xyz: (B, N, 3).
        boxes: (R, 7), each `[x, y, z, dx, dy, dz, heading]`.
        batch_indices: (R,), the scene of each box, in any order.
        max_points: The slots of each box.

    Returns:
        `idx`, (R, max_points), and `count`, (R,), the slots used.

    Examples:
        >>> xyz = torch.tensor([[[0.0, 0, 0], [0, 0, 0]], [[5, 0, 0], [0, 0, 0]]])
        >>> pointops.roi_points(xyz, torch.tensor([[0.0, 0, 0, 1, 1, 1, 0]]), torch.tensor([1]), 2)
        RoiPoints(idx=tensor([[ 3, -1]]), count=tensor([1]))
    """
    return RoiPoints(*_roi_points(*widened(xyz, boxes), batch_indices, max_points))


def points_in_boxes(xyz: Tensor, boxes: Tensor) -> Tensor:
    """For each point, the first box of its scene that holds it.

    Args:
        xyz: (B, N, 3).
        boxes: (B, T, 7), each `[x, y, z, dx, dy, dz, heading]`.

    Returns:
        (B, N), the box's index, or -1 for a point in none.

    Examples:
        >>> xyz = torch.tensor([[[-1.0, 0, 0], [1, 0, 0], [5, 0, 0]]])
        >>> boxes = torch.tensor([[[1.0, 0, 0, 1, 1, 1, 0], [0, 0, 0, 4, 2, 2, 0]]])
        >>> pointops.points_in_boxes(xyz, boxes)
        tensor([[ 1,  0, -1]])
    """
    first: Tensor = _points_in_boxes(*widened(xyz, boxes))
    return first


def _geometry(xyz: Tensor, boxes: Tensor) -> list[Tensor]:
    """Pooling is constant in both, almost everywhere."""
    return [t.detach() if isinstance(t, Tensor) else t for t in widened(xyz, boxes)]


def _grid_pool_grads(
    grad: Tensor,
    cell_points: Tensor,
    argmax: Tensor,
    xyz: Tensor,
    boxes: Tensor,
    batch_indices: Tensor,
    reduce: str,
) -> list[Tensor]:
    return [_grid_pool_backward(grad, cell_points, argmax, xyz, boxes, batch_indices, reduce)]


def _roi_pool_grads(
    grad: Tensor,
    argmax_or_counts: Tensor,
    xyz: Tensor,
    boxes: Tensor,
    batch_indices: Tensor,
    reduce: str,
) -> list[Tensor]:
    return [_roi_pool_backward(grad, argmax_or_counts, xyz, boxes, batch_indices, reduce)]


def _mask_pool_grads(
    grad: Tensor,
    argmax_or_counts: Tensor,
    mask: Tensor,
    batch_indices: Tensor,
    features_shape: torch.Size,
    reduce: str,
) -> list[Tensor]:
    return [
        _mask_pool_backward(grad, argmax_or_counts, mask, batch_indices, features_shape[0], reduce)
    ]


def _fake_roi_mask(xyz: Tensor, boxes: Tensor, *_: Any) -> Tensor:
    return xyz.new_empty((boxes.shape[0], xyz.shape[1]), dtype=torch.bool)


def _fake_points_in_boxes(xyz: Tensor, boxes: Tensor) -> Tensor:
    return xyz.new_empty(xyz.shape[:2], dtype=torch.int64)


def _fake_roi_points(
    xyz: Tensor, boxes: Tensor, batch_indices: Tensor, max_points: int
) -> tuple[Tensor, Tensor]:
    idx = xyz.new_empty((boxes.shape[0], max_points), dtype=torch.int64)
    return idx, idx.new_empty(boxes.shape[:1])


def _fake_grid_pool(features: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    *_, batch_indices, grid, reduce, _max_points = others
    regions, channels = batch_indices.shape[0], features.shape[2]
    cells = regions, grid[0] * grid[1] * grid[2]
    return (
        features.new_empty((regions, *grid, channels)),
        features.new_empty((*cells, 2), dtype=torch.int32),
        features.new_empty((*cells, channels if reduce == "max" else 0), dtype=torch.int32),
    )


def _fake_grid_pool_backward(
    grad: Tensor, cell_points: Tensor, argmax: Tensor, xyz: Tensor, *_: Any
) -> Tensor:
    return grad.new_empty((*xyz.shape[:2], grad.shape[4]))


def _fake_pool(features: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    *_, batch_indices, reduce = others
    shape = batch_indices.shape[0], features.shape[2]
    argmax_or_counts = features.new_empty(
        shape if reduce == "max" else shape[:1], dtype=torch.int32
    )
    return features.new_empty(shape), argmax_or_counts


def _fake_roi_pool_backward(grad: Tensor, argmax_or_counts: Tensor, xyz: Tensor, *_: Any) -> Tensor:
    return grad.new_empty((*xyz.shape[:2], grad.shape[1]))


def _fake_mask_pool_backward(
    grad: Tensor,
    argmax_or_counts: Tensor,
    mask: Tensor,
    batch_indices: Tensor,
    batch_size: int,
    reduce: str,
) -> Tensor:
    return grad.new_empty((batch_size, mask.shape[1], grad.shape[1]))


roi_mask_op = Op("roi_mask", _fake_roi_mask, NO_GRADIENT)
_points_in_boxes = Op("points_in_boxes", _fake_points_in_boxes, NO_GRADIENT)
_roi_points = Op("roi_points", _fake_roi_points, NO_GRADIENT)
_grid_pool_backward = Op("roi_grid_pool_backward", _fake_grid_pool_backward)
_roi_grid_pool = Op(
    "roi_grid_pool",
    _fake_grid_pool,
    Gradient(_grid_pool_grads, ("pooled", "cell_points", "argmax")),
)
_roi_pool_backward = Op("roi_pool_backward", _fake_roi_pool_backward)
_mask_pool_backward = Op("mask_pool_backward", _fake_mask_pool_backward)

# The second result is the point of each maximum for "max", and otherwise each region's size.
_RESULTS = ("pooled", "argmax_or_counts")
_roi_pool = Op("roi_pool", _fake_pool, Gradient(_roi_pool_grads, _RESULTS))
_mask_pool = Op("mask_pool", _fake_pool, Gradient(_mask_pool_grads, _RESULTS))
