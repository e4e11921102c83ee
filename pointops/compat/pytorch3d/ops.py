"""The interfaces of the point ops in pytorch3d.ops. The queries come first."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat.pytorch3d._checks import check_per_cloud, check_same_batch_and_dims

__all__ = ["ball_query", "knn_gather", "knn_points", "sample_farthest_points"]


class KNN(NamedTuple):
    dists: Tensor
    idx: Tensor
    knn: Tensor | None


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> KNN:
    """The `K` nearest of `p2` (B, M, D) to each of `p1` (B, N, D). Unused slots hold zeros.

    `dists` is squared. Rows are always sorted, and `version` is ignored.
    """
    _check_pair(p1, p2)
    dists, idx = pointops.knn(p1, p2, K, x_lengths=lengths1, y_lengths=lengths2, norm=norm)
    idx.clamp_(min=0)
    return KNN(dists, idx, knn_gather(p2, idx, lengths2) if return_nn else None)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """(B, N, K, C) from `x` (B, M, C) and `idx` (B, N, K), with zeros from slot `lengths` on."""
    check_shape("x", x, "B, M, C")
    check_shape("idx", idx, f"{len(x)}, N, K")
    check_per_cloud("lengths", lengths, len(x))
    if lengths is not None or x.shape[1] < idx.shape[2]:
        used = x.shape[1] if lengths is None else lengths[:, None, None]
        idx = torch.where(torch.arange(idx.shape[2], device=idx.device) < used, idx, -1)
    if x.is_floating_point():
        return pointops.group(x, idx)
    clouds = torch.arange(len(x), device=x.device)[:, None, None]
    return x[clouds, idx].masked_fill_(idx[..., None] < 0, 0)  # Labels, say.


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> KNN:
    """The first `K` of `p2` within `radius` of each of `p1`. Unused slots hold index -1 and zeros.

    `dists` is squared. `skip_points_outside_cube` never changes the result, and is ignored.
    """
    _check_pair(p1, p2)
    dists, idx, _ = pointops.radius_neighbors(
        p1, p2, radius, K, x_lengths=lengths1, y_lengths=lengths2, order="index"
    )
    return KNN(dists, idx, pointops.group(p2, idx) if return_nn else None)


def sample_farthest_points(
    points: Tensor,
    lengths: Tensor | None = None,
    K: int | Sequence[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """`K` of each cloud of `points` (B, N, D), in float32, and their indices.

    Clouds that have or ask for fewer than the largest `K` are padded with zeros and index -1.
    """
    check_shape("points", points, "B, N, D")
    batch, size = points.shape[:2]
    check_per_cloud("lengths", lengths, batch)
    counts = torch.as_tensor(K)
    if counts.dim() > 0:
        check_per_cloud("K", counts, batch)
    most = int(counts.max()) if counts.numel() else 0

    points, start = points.float(), None
    if random_start_point:
        sizes = max(size, 1) if lengths is None else lengths.clamp(min=1)
        start = torch.randint(2**62, (batch,), device=points.device) % sizes
    dist, idx = pointops.farthest_points(
        points.detach(), most, lengths=lengths, start=start, return_dist=True
    )
    # Once only duplicates of picked points are left, pytorch3d repeats index 0.
    idx = torch.where(dist > 0, idx, idx.clamp(max=0))
    if counts.dim() > 0:
        slots = torch.arange(most, device=idx.device)
        idx.masked_fill_(slots >= counts.to(idx.device)[:, None], -1)
    return pointops.group(points, idx), idx


def _check_pair(p1: Tensor, p2: Tensor) -> None:
    check_shape("p1", p1, "B, N, D")
    check_shape("p2", p2, "B, M, D")
    check_same_batch_and_dims("p1 and p2", p1, p2)
