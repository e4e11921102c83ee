"""As `pointnet2_ops.pointnet2_utils`, except that sampling skips no points near the origin."""

from torch import Tensor

from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.sampling import farthest_sample
from pointops.compat.pointnet2.pointnet2_utils import (
    BallQuery,
    GatherOperation,
    GroupAll,
    GroupingOperation,
    QueryAndGroup,
    ThreeInterpolate,
    ThreeNN,
    ball_query,
    gather_operation,
    grouping_operation,
    three_interpolate,
    three_nn,
)

__all__ = [
    "BallQuery",
    "FarthestPointSampling",
    "GatherOperation",
    "GroupAll",
    "GroupingOperation",
    "QueryAndGroup",
    "ThreeInterpolate",
    "ThreeNN",
    "ball_query",
    "farthest_point_sample",
    "furthest_point_sample",
    "gather_operation",
    "grouping_operation",
    "three_interpolate",
    "three_nn",
]


def farthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """int32 (B, npoint) of `xyz` (B, N, 3). Once no new position is left, point 0 repeats."""
    check_shape("xyz", xyz, "B, N, 3")
    return farthest_sample(xyz, npoint)


furthest_point_sample = farthest_point_sample


class FarthestPointSampling:
    apply = staticmethod(farthest_point_sample)
