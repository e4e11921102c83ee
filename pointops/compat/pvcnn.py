"""The compiled `_pvcnn_backend` of PVCNN, PVD and LION. Coordinates too are channels first."""

import torch
from torch import Tensor

import pointops
from pointops._ops._shared.checks import check_values
from pointops.compat._shared import channels_first
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.sampling import farthest_sample
from pointops.compat.pointnet2 import _ext

__all__ = [
    "avg_voxelize_backward",
    "avg_voxelize_forward",
    "ball_query",
    "furthest_point_sampling",
    "gather_features_backward",
    "gather_features_forward",
    "grouping_backward",
    "grouping_forward",
    "three_nearest_neighbors_interpolate_backward",
    "three_nearest_neighbors_interpolate_forward",
    "trilinear_devoxelize_backward",
    "trilinear_devoxelize_forward",
]

gather_features_forward = _ext.gather_points
grouping_forward = _ext.group_points


def grouping_backward(grad: Tensor, idx: Tensor, points: int) -> Tensor:
    """The gradient (B, C, points) of the features."""
    return channels_first.scatter(grad, idx, None, points)


gather_features_backward = grouping_backward


def furthest_point_sampling(coords: Tensor, count: int) -> Tensor:
    """int32 (B, count) of `coords` (B, 3, N), starting at point 0."""
    return farthest_sample(_points("coords", coords), count)


def ball_query(centers: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    """int32 (B, M, k): PointNet++'s ball query, around `centers` (B, 3, M)."""
    return _ext.ball_query(_points("centers", centers), _points("points", points), radius, k)


def avg_voxelize_forward(features: Tensor, coords: Tensor, r: int) -> list[Tensor]:
    """The means (B, C, r^3), each point's cell (B, N), and the counts (B, r^3).

    `features` is (B, C, N), and `coords` (B, 3, N) holds integers.
    """
    check_shape("features", features, "B, C, N")
    _check_in_grid(coords, f"{len(features)}, 3, {features.shape[2]}", r)
    x, y, z = coords.long().unbind(1)
    cells = _cell(x, y, z, r)
    counts = cells.new_zeros(len(cells), r**3, dtype=torch.int32)
    counts.scatter_add_(1, cells, counts.new_ones(cells.shape))
    shares = features / counts.gather(1, cells)[:, None]
    return [channels_first.scatter(shares, cells, None, r**3), cells.int(), counts]


def avg_voxelize_backward(grad: Tensor, cells: Tensor, counts: Tensor) -> Tensor:
    """The gradient (B, C, N) of the features."""
    return channels_first.group(grad, cells) / counts.gather(1, cells.long())[:, None]


def trilinear_devoxelize_forward(
    r: int, is_training: bool, coords: Tensor, features: Tensor
) -> list[Tensor]:
    """The grid `features` (B, C, r^3) at `coords` (B, 3, N); then corners and weights (B, 8, N).

    Outside training, the last two have one element each.
    """
    check_shape("features", features, f"B, C, {r**3}")
    _check_in_grid(coords, f"{len(features)}, 3, N", r)
    coords = coords.detach()
    fraction = coords.frac()
    x, y, z = _across_corners(coords.floor().int(), coords.ceil().int())
    corners = _cell(x, y, z, r).flatten(1, 3)
    x, y, z = _across_corners(1 - fraction, fraction)
    weights = (x * y * z).flatten(1, 3)
    values = channels_first.interpolate(features, corners.mT, weights.mT)
    if not is_training:
        return [values, corners.new_zeros(1), weights.new_zeros(1)]
    return [values, corners, weights]


def trilinear_devoxelize_backward(grad: Tensor, corners: Tensor, weights: Tensor, r: int) -> Tensor:
    """The gradient (B, C, r^3) of the grid."""
    return channels_first.scatter(grad, corners.mT, weights.mT, r**3)


def three_nearest_neighbors_interpolate_forward(
    points: Tensor, centers: Tensor, features: Tensor
) -> list[Tensor]:
    """The `features` (B, C, M) of `centers` at `points`; then indices and weights (B, 3, N).

    The weights go as the inverse of the squared distance.
    """
    dist, idx = pointops.knn(_points("points", points), _points("centers", centers), 3)
    inverse = dist.masked_fill_(idx < 0, torch.inf).clamp_(1e-10, 1e10).reciprocal_()
    idx, weights = idx.int().clamp_(min=0), inverse / inverse.sum(2, keepdim=True)
    values = channels_first.interpolate(features, idx, weights)
    return [values, idx.mT.contiguous(), weights.mT.contiguous()]


def three_nearest_neighbors_interpolate_backward(
    grad: Tensor, idx: Tensor, weights: Tensor, centers: int
) -> Tensor:
    """The gradient (B, C, centers) of the features."""
    return channels_first.scatter(grad, idx.mT, weights.mT, centers)


def _points(name: str, coords: Tensor) -> Tensor:
    check_shape(name, coords, "B, 3, N")
    return coords.detach().mT


def _check_in_grid(coords: Tensor, axes: str, r: int) -> None:
    check_shape("coords", coords, axes)
    check_values((coords >= 0) & (coords <= r - 1), f"coords must lie in [0, {r - 1}]")


def _cell(x: Tensor, y: Tensor, z: Tensor, r: int) -> Tensor:
    return (x * r + y) * r + z


def _across_corners(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From two of (B, 3, N), an x, y and z that broadcast to a cell's corners (B, 2, 2, 2, N)."""
    x, y, z = torch.stack([lower, upper], 2).unbind(1)
    return x[:, :, None, None], y[:, None, :, None], z[:, None, None]
