"""The compiled `geotransformer.ext`: KPConv's subsampling and search, on tensors.

Clouds are packed, and `lengths` (B,) gives the points of each.
"""

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.checks import check_integers

__all__ = ["grid_subsampling", "radius_neighbors"]

_FIRST_SLOTS = 64


def grid_subsampling(points: Tensor, lengths: Tensor, voxel_size: float) -> list[Tensor]:
    """The mean of each voxel's points, and the new lengths."""
    inverse, counts = assign_voxels(points, lengths, voxel_size)
    means = pointops.scatter_reduce(points.detach(), inverse, int(counts.sum()), "mean")
    return [means, counts.to(lengths)]


def radius_neighbors(
    q_points: Tensor, s_points: Tensor, q_lengths: Tensor, s_lengths: Tensor, radius: float
) -> Tensor:
    """int64 (Q, W): every row of `s_points` within `radius` of each query, nearest first.

    W is the most that any query has, and at least 1. Unused slots hold `len(s_points)`.
    """
    q_offsets, s_offsets = _offsets(q_points, q_lengths), _offsets(s_points, s_lengths)
    index = pointops.NeighborIndex(s_points.detach(), offsets=s_offsets)
    pending = torch.arange(len(q_points), device=q_points.device)
    rounds, slots, width = [], _FIRST_SLOTS, 1
    while len(pending):  # Queries that fill their slots are asked again with more.
        starts = torch.searchsorted(pending, q_offsets)
        _, idx, count = pointops.radius_neighbors(
            q_points.detach()[pending], index, radius, slots, x_offsets=starts
        )
        rounds.append((pending, idx))
        width = max(width, int(count.max()))
        pending, slots = pending[count == slots], slots * 4
    rows = q_offsets.new_full((len(q_points), width), -1)
    for queries, idx in rounds:
        rows[queries, : idx.shape[1]] = idx[:, :width]
    return rows.masked_fill_(rows < 0, len(s_points))


def assign_voxels(
    points: Tensor, lengths: Tensor, size: float, max_voxels: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each point's voxel, or -1 beyond a cloud's `max_voxels`; and the voxels of each cloud."""
    offsets, points = _offsets(points, lengths), points.detach()
    if not 0 < size < torch.inf:
        raise ValueError(f"the voxel size must be positive and finite, got {size}")
    if not points.isfinite().all():
        raise ValueError("points must be finite")
    # Scans are often stored in whole millimetres, so many points lie on a face between voxels.
    # Rounding decides their side, so each cloud's corner is found in the original's arithmetic.
    step = points.new_tensor(size)
    corners = (pointops.segment_reduce(points, offsets, "min") * step.reciprocal()).floor() * step
    shifted = (points - corners.repeat_interleave(offsets.diff(), 0)).clamp_(min=0)
    voxels = pointops.voxelize(shifted, float(size), offsets=offsets, max_voxels=max_voxels)
    return voxels.inverse, voxels.coords[:, 0].bincount(minlength=len(lengths))


def _offsets(points: Tensor, lengths: Tensor) -> Tensor:
    check_shape("the points", points, "N, 3")
    check_integers("the lengths", lengths, "B")
    if (lengths < 0).any() or lengths.sum() != len(points):
        raise ValueError(f"the lengths must share out {len(points)} points, got {lengths.tolist()}")
    return torch.nn.functional.pad(lengths.to(points.device).cumsum(0), (1, 0))
