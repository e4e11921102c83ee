"""The compiled module under `pointnet2_batch`. Each call fills a tensor that the caller made.

The sizes that come first are those of the tensors: B clouds of N points with C channels, and M
samples, centres or known points.
"""

from torch import Tensor

import pointops
from pointops.compat._shared import channels_first
from pointops.compat._shared.buffers import add, check_unseeded, fill
from pointops.compat._shared.checks import check_shape
from pointops.compat.pcdet.pointnet2.pointnet2_batch import pointnet2_utils

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "gather_points_grad_wrapper",
    "gather_points_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


def farthest_point_sampling_wrapper(
    B: int, N: int, M: int, xyz: Tensor, temp: Tensor, out: Tensor
) -> int:
    """Fills `out` (B, M). The work array `temp` is left as it is."""
    check_shape("xyz", xyz, f"{B}, {N}, 3")
    check_unseeded(temp)
    return fill("out", out, pointnet2_utils.farthest_point_sample(xyz, M))


furthest_point_sampling_wrapper = farthest_point_sampling_wrapper  # Its name until version 0.5.


def ball_query_wrapper(
    B: int, N: int, M: int, radius: float, nsample: int, new_xyz: Tensor, xyz: Tensor, idx: Tensor
) -> int:
    """Fills the rows of `idx` (B, M, nsample) whose balls are not empty."""
    check_shape("xyz", xyz, f"{B}, {N}, 3")
    check_shape("new_xyz", new_xyz, f"{B}, {M}, 3")
    found = pointops.radius_neighbors(
        new_xyz.detach(), xyz.detach(), radius, nsample, order="index"
    ).idx.int()
    first = found[..., :1]
    return fill("idx", idx, found.clamp(min=first), first >= 0)


def gather_points_wrapper(
    B: int, C: int, N: int, M: int, features: Tensor, idx: Tensor, out: Tensor
) -> int:
    """Fills `out` (B, C, M)."""
    check_shape("features", features, f"{B}, {C}, {N}")
    check_shape("idx", idx, f"{B}, {M}")
    return fill("out", out, channels_first.group(features, idx))


def gather_points_grad_wrapper(
    B: int, C: int, N: int, M: int, grad: Tensor, idx: Tensor, grad_features: Tensor
) -> int:
    """Adds to `grad_features` (B, C, N)."""
    check_shape("grad", grad, f"{B}, {C}, {M}")
    return add("grad_features", grad_features, channels_first.scatter(grad, idx, None, N))


def group_points_wrapper(
    B: int, C: int, N: int, M: int, nsample: int, features: Tensor, idx: Tensor, out: Tensor
) -> int:
    """Fills `out` (B, C, M, nsample)."""
    check_shape("features", features, f"{B}, {C}, {N}")
    check_shape("idx", idx, f"{B}, {M}, {nsample}")
    return fill("out", out, channels_first.group(features, idx))


def group_points_grad_wrapper(
    B: int, C: int, N: int, M: int, nsample: int, grad: Tensor, idx: Tensor, grad_features: Tensor
) -> int:
    """Adds to `grad_features` (B, C, N)."""
    check_shape("grad", grad, f"{B}, {C}, {M}, {nsample}")
    return add("grad_features", grad_features, channels_first.scatter(grad, idx, None, N))


def three_nn_wrapper(
    B: int, N: int, M: int, unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    """Fills `idx` and the squared distances `dist2`, each (B, N, 3)."""
    check_shape("unknown", unknown, f"{B}, {N}, 3")
    check_shape("known", known, f"{B}, {M}, 3")
    dist, found = pointnet2_utils.three_nn(unknown, known)
    fill("dist2", dist2, dist.square_())
    fill("idx", idx, found)


def three_interpolate_wrapper(
    B: int, C: int, M: int, N: int, features: Tensor, idx: Tensor, weight: Tensor, out: Tensor
) -> None:
    """Fills `out` (B, C, N)."""
    check_shape("features", features, f"{B}, {C}, {M}")
    check_shape("idx", idx, f"{B}, {N}, 3")
    fill("out", out, channels_first.interpolate(features, idx, weight))


def three_interpolate_grad_wrapper(
    B: int, C: int, N: int, M: int, grad: Tensor, idx: Tensor, weight: Tensor, grad_features: Tensor
) -> None:
    """Adds to `grad_features` (B, C, M)."""
    check_shape("grad", grad, f"{B}, {C}, {N}")
    add("grad_features", grad_features, channels_first.scatter(grad, idx, weight, M))
