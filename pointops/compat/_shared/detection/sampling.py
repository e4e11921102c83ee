"""Farthest-point sampling as OpenPCDet and mmcv have it."""

from torch import Tensor

from pointops._ops.sampling import pointnet2_sample


def farthest_sample(points: Tensor, count: int) -> Tensor:
    """int32 (B, count) of `points` (B, N, D). Once no new position is left, point 0 repeats.

    Networks feel that: PointRCNN samples boxes that are padded with copies of their points.
    """
    return pointnet2_sample(points, count, skips_origin=False)
