"""The compiled module under `pointnet2_stack`. Each call fills a tensor that the caller made.

The sizes that come first are those of the tensors: B clouds, of N points with C channels in all,
and M queries. Each `*_cnt` (B,) holds the clouds' sizes.
"""

import torch
from torch import Tensor

import pointops
from pointops._ops.grouping import _group_backward
from pointops._publish import publish
from pointops.compat._shared.buffers import add, check_unseeded, fill
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection import stacked
from pointops.compat.pcdet.pointnet2.pointnet2_batch.pointnet2_batch_cuda import (
    farthest_point_sampling_wrapper,
    furthest_point_sampling_wrapper,
)
from pointops.compat.pcdet.pointnet2.pointnet2_stack import pointnet2_utils
from pointops.compat.pcdet.pointnet2.pointnet2_stack._vector_pool_buffers import (
    query_stacked_local_neighbor_idxs_wrapper_stack,
    query_three_nn_by_stacked_local_idxs_wrapper_stack,
    vector_pool_grad_wrapper,
    vector_pool_wrapper,
)

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "stack_farthest_point_sampling_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
    "voxel_query_wrapper",
]


def ball_query_wrapper(
    B: int,
    M: int,
    radius: float,
    nsample: int,
    new_xyz: Tensor,
    new_cnt: Tensor,
    xyz: Tensor,
    cnt: Tensor,
    idx: Tensor,
) -> int:
    """Fills `idx` (M, nsample), counted within each cloud."""
    check_shape("new_xyz", new_xyz, f"{M}, 3")
    found, empty = pointnet2_utils.ball_query(radius, nsample, xyz, cnt, new_xyz, new_cnt)
    return _fill_hits(idx, found, empty)


def voxel_query_wrapper(
    M: int,
    Z: int,
    Y: int,
    X: int,
    nsample: int,
    radius: float,
    z_range: int,
    y_range: int,
    x_range: int,
    new_xyz: Tensor,
    xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
    idx: Tensor,
) -> int:
    """Fills `idx` (M, nsample) with rows of `xyz`."""
    check_shape("new_xyz", new_xyz, f"{M}, 3")
    check_shape("point_indices", point_indices, f"B, {Z}, {Y}, {X}")
    reach = z_range, y_range, x_range
    found, count = pointops.voxel_query(
        xyz, point_indices, new_xyz, new_coords, max_range=reach, radius=radius, nsample=nsample
    )
    return _fill_hits(idx, found, count == 0)


def stack_farthest_point_sampling_wrapper(
    xyz: Tensor, temp: Tensor, cnt: Tensor, out: Tensor, npoints: Tensor
) -> int:
    """Fills `out` with rows of `xyz`, `npoints` (B,) from each cloud. `temp` is left as it is."""
    check_unseeded(temp)
    return fill("out", out, pointnet2_utils.stack_farthest_point_sample(xyz, cnt, npoints))


def group_points_wrapper(
    B: int,
    M: int,
    C: int,
    nsample: int,
    features: Tensor,
    cnt: Tensor,
    idx: Tensor,
    idx_cnt: Tensor,
    out: Tensor,
) -> int:
    """Fills `out` (M, C, nsample), for `idx` counted within each cloud."""
    check_shape("features", features, f"N, {C}")
    check_shape("idx", idx, f"{M}, {nsample}")
    return fill("out", out, pointnet2_utils.grouping_operation(features, cnt, idx, idx_cnt))


def group_points_grad_wrapper(
    B: int,
    M: int,
    C: int,
    N: int,
    nsample: int,
    grad: Tensor,
    idx: Tensor,
    idx_cnt: Tensor,
    cnt: Tensor,
    grad_features: Tensor,
) -> int:
    """Adds to `grad_features` (N, C)."""
    check_shape("grad", grad, f"{M}, {C}, {nsample}")
    check_shape("grad_features", grad_features, f"{N}, {C}")
    rows, _ = stacked.rows_of(grad_features, cnt, idx, idx_cnt)
    return add("grad_features", grad_features, _group_backward(grad.mT, rows, None, (N, C)))


def three_nn_wrapper(
    unknown: Tensor,
    unknown_cnt: Tensor,
    known: Tensor,
    known_cnt: Tensor,
    dist2: Tensor,
    idx: Tensor,
) -> None:
    """Fills the squared distances `dist2`, and `idx` with rows of `known`."""
    dist, rows = pointnet2_utils.three_nn(unknown, unknown_cnt, known, known_cnt)
    fill("dist2", dist2, dist.square_())
    fill("idx", idx, rows)


def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    """Fills `out` (M, C)."""
    fill("out", out, pointnet2_utils.three_interpolate(features, idx, weight))


def three_interpolate_grad_wrapper(
    grad: Tensor, idx: Tensor, weight: Tensor, grad_features: Tensor
) -> None:
    """Adds to `grad_features` (N, C)."""
    check_shape("grad", grad, "M, C")
    shape = len(grad_features), grad.shape[1]
    add("grad_features", grad_features, _group_backward(grad, idx, weight, shape))


def _fill_hits(idx: Tensor, found: Tensor, empty: Tensor) -> int:
    """A row with no hit gets -1 in its first slot, and keeps the rest."""
    first_slot = torch.arange(found.shape[1], device=found.device) == 0
    return fill("idx", idx, found.masked_fill(empty[:, None], -1), first_slot | ~empty[:, None])


publish(__name__)
