"""Stacked batches: clouds end to end, described by their sizes in place of offsets."""

import torch
from torch import Tensor

import pointops
from pointops._ops._shared.checks import check_values
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.checks import check_integers


def offsets_of(name: str, counts: Tensor, total: int, like: Tensor | None = None) -> Tensor:
    """`like` is the offsets of another side, which must have as many clouds."""
    check_integers(name, counts, "B" if like is None else f"{len(like) - 1}")
    offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    valid = (offsets[-1] == total) & (counts >= 0).all()
    check_values(valid, f"{name} must be counts that sum to {total}")
    return offsets


def cloud_of_each_row(offsets: Tensor, total: int) -> Tensor:
    return torch.repeat_interleave(offsets.diff(), output_size=total)


def search_offsets(
    xyz: Tensor, xyz_batch_cnt: Tensor, new_xyz: Tensor, new_xyz_batch_cnt: Tensor
) -> tuple[Tensor, Tensor]:
    """The offsets of the points, and of the queries."""
    check_shape("xyz", xyz, "N, 3")
    check_shape("new_xyz", new_xyz, "M, 3")
    offsets = offsets_of("xyz_batch_cnt", xyz_batch_cnt, len(xyz))
    return offsets, offsets_of("new_xyz_batch_cnt", new_xyz_batch_cnt, len(new_xyz), offsets)


def ball_rows(
    radius: float,
    nsample: int,
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
) -> tuple[Tensor, Tensor]:
    """Each ball's first points (M, nsample): as rows of `xyz`, and as int32 within their cloud.

    Unused slots repeat the first. An empty ball has rows of -1, and indices of 0.
    """
    offsets, new_offsets = search_offsets(xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt)
    rows = pointops.radius_neighbors(
        new_xyz.detach(),
        xyz.detach(),
        radius,
        nsample,
        x_offsets=new_offsets,
        y_offsets=offsets,
        order="index",
    ).idx
    return filled_rows(rows, offsets, new_offsets)


def filled_rows(rows: Tensor, offsets: Tensor, new_offsets: Tensor) -> tuple[Tensor, Tensor]:
    """A search's `rows` with unused slots repeating the first, and the same within each cloud."""
    rows = torch.where(rows < 0, rows[:, :1], rows)
    starts = offsets[cloud_of_each_row(new_offsets, len(rows)), None]
    return rows, (rows - starts).clamp_(min=0).int()


def ball_offsets(xyz: Tensor, new_xyz: Tensor, rows: Tensor) -> Tensor:
    """(M, nsample, 3): where `ball_rows`' points lie from their centres; 0 in an empty ball."""
    return pointops.group(xyz, rows) - new_xyz.masked_fill(rows[:, :1] < 0, 0)[:, None]


def rows_of(
    features: Tensor, features_batch_cnt: Tensor, idx: Tensor, idx_batch_cnt: Tensor
) -> tuple[Tensor, Tensor]:
    """`idx` (M, K) as rows of `features`, -1 if outside its cloud; and that cloud's size (M, 1)."""
    check_shape("features", features, "N, C")
    check_integers("idx", idx, "M, nsample")
    offsets = offsets_of("features_batch_cnt", features_batch_cnt, len(features))
    idx_offsets = offsets_of("idx_batch_cnt", idx_batch_cnt, len(idx), offsets)
    clouds = cloud_of_each_row(idx_offsets, len(idx))[:, None]
    sizes = features_batch_cnt[clouds]
    return torch.where((idx >= 0) & (idx < sizes), idx + offsets[clouds], -1), sizes
