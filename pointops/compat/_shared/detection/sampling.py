"""Farthest-point sampling as OpenPCDet and mmcv have it."""

from torch import Tensor

import pointops


def farthest_sample(points: Tensor, count: int) -> Tensor:
    """int32 (B, count) of `points` (B, N, D). Once no new position is left, point 0 repeats.

    Networks feel that: PointRCNN samples boxes that are padded with copies of their points.
    """
    dist, idx = pointops.farthest_points(points.detach(), count, return_dist=True)
    return idx.int().masked_fill_(dist == 0, 0)
