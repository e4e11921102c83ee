"""The compiled `pointnet2_ops._ext` and `pointnet2._ext`, under a project's own wrappers."""

from torch import Tensor

from pointops.compat._shared.channels_first import scatter
from pointops.compat.graspnet import cylinder_query
from pointops.compat.pointnet2 import pointnet2_utils

__all__ = [
    "ball_query",
    "cylinder_query",
    "furthest_point_sampling",
    "gather_points",
    "gather_points_grad",
    "group_points",
    "group_points_grad",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
]

furthest_point_sampling = pointnet2_utils.furthest_point_sample
gather_points = pointnet2_utils.gather_operation
group_points = pointnet2_utils.grouping_operation
three_interpolate = pointnet2_utils.three_interpolate


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return pointnet2_utils.ball_query(radius, nsample, xyz, new_xyz)


def three_nn(unknown: Tensor, known: Tensor) -> list[Tensor]:
    """Squared distances, and indices."""
    dist, idx = pointnet2_utils.three_nn(unknown, known)
    return [dist.square_(), idx]


def group_points_grad(grad: Tensor, idx: Tensor, points: int) -> Tensor:
    return scatter(grad, idx, None, points)


gather_points_grad = group_points_grad
three_interpolate_grad = scatter
