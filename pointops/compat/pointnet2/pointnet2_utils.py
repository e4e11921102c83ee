"""The interface of pointnet2_ops.pointnet2_utils: channels first, with int32 indices."""

import torch
from torch import Tensor, nn

import pointops
from pointops._ops.norm import pointnet2 as _pointnet2
from pointops._ops.sampling import pointnet2_sample
from pointops.compat._shared import channels_first as _channels_first
from pointops.compat._shared.checks import check_shape

__all__ = [
    "BallQuery",
    "FurthestPointSampling",
    "GatherOperation",
    "GroupAll",
    "GroupingOperation",
    "QueryAndGroup",
    "ThreeInterpolate",
    "ThreeNN",
    "ball_query",
    "furthest_point_sample",
    "gather_operation",
    "grouping_operation",
    "three_interpolate",
    "three_nn",
]


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """(B, npoint) of `xyz` (B, N, 3): point 0, then only points that are not near the origin.

    Once no new position is left, the first such point repeats.
    """
    check_shape("xyz", xyz, "B, N, 3")
    if xyz.shape[1] == 0:
        raise ValueError(f"xyz must hold points, got shape {tuple(xyz.shape)}")
    return pointnet2_sample(xyz, npoint, skips_origin=True)


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """(B, C, S) from `features` (B, C, N) and `idx` (B, S)."""
    check_shape("idx", idx, "B, S")
    return _channels_first.group(features, idx)


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """(B, S, nsample): the first points of `xyz` within `radius` of each of `new_xyz` (B, S, 3).

    Unused slots repeat the first hit, and a row with none holds zeros.
    """
    check_shape("xyz", xyz, "B, N, 3")
    check_shape("new_xyz", new_xyz, "B, S, 3")
    return _pointnet2.filled(_pointnet2.first_in_balls(xyz, new_xyz, radius, nsample))


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """(B, C, S, K) from `features` (B, C, N) and `idx` (B, S, K)."""
    check_shape("idx", idx, "B, S, K")
    return _channels_first.group(features, idx)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Unsquared distances, which have no gradient, and indices into `known`, each (B, N, 3).

    Unused slots hold infinity and 0.
    """
    check_shape("unknown", unknown, "B, N, 3")
    check_shape("known", known, "B, M, 3")
    dist, idx = pointops.knn(unknown.detach(), known.detach(), 3)
    return dist.sqrt_().masked_fill_(idx < 0, torch.inf), idx.int().clamp_(min=0)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """(B, C, N) from `features` (B, C, M). `weight` (B, N, 3) gets no gradient."""
    check_shape("weight", weight, "B, N, 3")
    return _channels_first.interpolate(features, idx, weight.detach())


class FurthestPointSampling:
    apply = staticmethod(furthest_point_sample)


class GatherOperation:
    apply = staticmethod(gather_operation)


class BallQuery:
    apply = staticmethod(ball_query)


class GroupingOperation:
    apply = staticmethod(grouping_operation)


class ThreeNN:
    apply = staticmethod(three_nn)


class ThreeInterpolate:
    apply = staticmethod(three_interpolate)


class QueryAndGroup(nn.Module):
    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        """(B, 3 + C, S, nsample): each ball's offsets from its centre, then its features."""
        if features is None and not self.use_xyz:
            raise ValueError("features must be given when use_xyz is False")
        idx = ball_query(self.radius, self.nsample, xyz, new_xyz).long()
        if features is not None and not self.use_xyz:
            return grouping_operation(features, idx)
        offsets = grouping_operation(xyz.mT, idx).sub_(new_xyz.mT[..., None])
        if features is None:
            return offsets
        return torch.cat([offsets, grouping_operation(features, idx)], dim=1)


class GroupAll(nn.Module):
    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        """(B, 3 + C, 1, N): the whole cloud as one group, not centred. `new_xyz` is ignored."""
        if features is None:
            return xyz.mT[:, :, None]
        return (torch.cat([xyz.mT, features], dim=1) if self.use_xyz else features)[:, :, None]
