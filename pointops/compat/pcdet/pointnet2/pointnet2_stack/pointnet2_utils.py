"""Searching and grouping in stacked batches. Each `*_batch_cnt` (B,) holds the clouds' sizes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import pointops
from pointops._ops._shared.checks import check_values
from pointops._publish import publish
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection import stacked
from pointops.compat.pcdet.pointnet2.pointnet2_batch.pointnet2_utils import (
    FarthestPointSampling,
    farthest_point_sample,
    furthest_point_sample,
)
from pointops.compat.pcdet.pointnet2.pointnet2_stack._vector_pool import (
    three_nn_for_vector_pool_by_two_step,
    vector_pool_with_voxel_query_op,
)

__all__ = [
    "BallQuery",
    "FarthestPointSampling",
    "GroupingOperation",
    "QueryAndGroup",
    "StackFarthestPointSampling",
    "ThreeInterpolate",
    "ThreeNN",
    "ThreeNNForVectorPoolByTwoStep",
    "VectorPoolWithVoxelQuery",
    "ball_query",
    "farthest_point_sample",
    "furthest_point_sample",
    "grouping_operation",
    "stack_farthest_point_sample",
    "three_interpolate",
    "three_nn",
    "three_nn_for_vector_pool_by_two_step",
    "vector_pool_with_voxel_query_op",
]


def ball_query(
    radius: float,
    nsample: int,
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
) -> tuple[Tensor, Tensor]:
    """int32 `idx` (M, nsample), counted within each cloud, and the mask (M,) of empty balls.

    A ball keeps its first points by index, and repeats the very first. An empty one holds zeros.
    """
    rows, idx = stacked.ball_rows(radius, nsample, xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt)
    return idx, rows[:, 0] < 0


def grouping_operation(
    features: Tensor, features_batch_cnt: Tensor, idx: Tensor, idx_batch_cnt: Tensor
) -> Tensor:
    """(M, C, nsample) from `features` (N, C), for `idx` (M, nsample) counted within each cloud."""
    rows, sizes = stacked.rows_of(features, features_batch_cnt, idx, idx_batch_cnt)
    # `ball_query` gives 0 even in a cloud without points, which groups to zeros.
    check_values((rows >= 0) | (sizes == 0), "idx must be counted within each cloud")
    return pointops.group(features, rows).mT.contiguous()


class QueryAndGroup(nn.Module):
    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(
        self,
        xyz: Tensor,
        xyz_batch_cnt: Tensor,
        new_xyz: Tensor,
        new_xyz_batch_cnt: Tensor,
        features: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(M, 3 + C, nsample), relative xyz first and zeros for an empty ball; and `idx`."""
        if features is None and not self.use_xyz:
            raise ValueError("features must be given unless use_xyz is set")
        rows, idx = stacked.ball_rows(
            self.radius, self.nsample, xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt
        )
        parts = []
        if self.use_xyz:
            parts.append(stacked.ball_offsets(xyz, new_xyz, rows).mT)
        if features is not None:
            check_shape("features", features, f"{len(xyz)}, C")
            parts.append(pointops.group(features, rows).mT)
        return torch.cat(parts, 1), idx


def stack_farthest_point_sample(
    xyz: Tensor, xyz_batch_cnt: Tensor, npoint: int | Sequence[int] | Tensor
) -> Tensor:
    """int32 rows of `xyz` (N, 3), cloud after cloud. A cloud that runs out repeats its first."""
    check_shape("xyz", xyz, "N, 3")
    offsets = stacked.offsets_of("xyz_batch_cnt", xyz_batch_cnt, len(xyz))
    counts = torch.as_tensor(npoint).cpu()
    if counts.dim() == 0:
        counts = counts.expand(len(xyz_batch_cnt))
    dist, rows = pointops.farthest_points(xyz.detach(), counts, offsets=offsets, return_dist=True)
    counts = counts.to(xyz.device, non_blocking=True)
    firsts = torch.where(xyz_batch_cnt > 0, offsets[:-1], -1)
    firsts = firsts.repeat_interleave(counts, output_size=len(rows))
    return torch.where(dist > 0, rows, firsts).int()


def three_nn(
    unknown: Tensor, unknown_batch_cnt: Tensor, known: Tensor, known_batch_cnt: Tensor
) -> tuple[Tensor, Tensor]:
    """Unsquared distances (N, 3) and int32 rows of `known`, without gradients.

    A missing neighbour is the first point of its cloud, at infinity.
    """
    check_shape("unknown", unknown, "N, 3")
    check_shape("known", known, "M, 3")
    x_offsets = stacked.offsets_of("unknown_batch_cnt", unknown_batch_cnt, len(unknown))
    y_offsets = stacked.offsets_of("known_batch_cnt", known_batch_cnt, len(known), x_offsets)
    dist, rows = pointops.knn(
        unknown.detach(), known.detach(), 3, x_offsets=x_offsets, y_offsets=y_offsets
    )
    firsts = torch.where(known_batch_cnt > 0, y_offsets[:-1], -1)
    firsts = firsts[stacked.cloud_of_each_row(x_offsets, len(unknown)), None]
    missing = rows < 0
    return dist.sqrt_().masked_fill_(missing, torch.inf), torch.where(missing, firsts, rows).int()


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """(N, C) from `features` (M, C), and `idx` and `weight` (N, 3). `weight` gets no gradient."""
    check_shape("features", features, "M, C")
    check_shape("weight", weight, "N, 3")
    return pointops.interpolate(features, idx, weight.detach())


class BallQuery:
    apply = staticmethod(ball_query)


class GroupingOperation:
    apply = staticmethod(grouping_operation)


class StackFarthestPointSampling:
    apply = staticmethod(stack_farthest_point_sample)


class ThreeNN:
    apply = staticmethod(three_nn)


class ThreeInterpolate:
    apply = staticmethod(three_interpolate)


class ThreeNNForVectorPoolByTwoStep:
    apply = staticmethod(three_nn_for_vector_pool_by_two_step)


class VectorPoolWithVoxelQuery:
    apply = staticmethod(vector_pool_with_voxel_query_op)


publish(__name__)
