"""Pointcept's searches and sampling. None has a gradient."""

from typing import Any

import torch
from torch import Tensor

import pointops
from pointops._ops._shared.checks import check_values
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.packed_sampling import sample
from pointops.compat.pointcept._lookalikes import mistaken_for

_UNUSED_DIST = 1e5
_SAME_POINT = 1e-5  # A squared distance up to this is a hit, whatever the radii.


@mistaken_for("knn")
def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`idx` and `dist`, (m, nsample), of `new_xyz` in `xyz`. Unused slots hold -1 and 1e5.

    Unless both `new_` arguments are given, the queries are `xyz` itself.
    """
    dist, idx = pointops.knn(k=nsample, **_search_arguments(xyz, offset, new_xyz, new_offset))
    return _result(idx, dist)


@mistaken_for("radius_neighbors")
def ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `knn_query`, between two radii. Of too many hits it keeps an even spread of distances."""
    arguments = _search_arguments(xyz, offset, new_xyz, new_offset)
    idx, dist = _all_hits(nsample, max_radius, min_radius, arguments)
    hits_first = (idx < 0).argsort(dim=1, stable=True)
    spread = (idx >= 0).sum(1, keepdim=True).clamp(min=nsample)
    slots = hits_first.gather(1, torch.arange(nsample, device=idx.device) * spread // nsample)
    return _result(idx.gather(1, slots), dist.gather(1, slots))


@mistaken_for("radius_neighbors")
def random_ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `ball_query`, but keeps the hits that come first in one random order of the points."""
    arguments = _search_arguments(xyz, offset, new_xyz, new_offset)
    idx, dist = _all_hits(nsample, max_radius, min_radius, arguments)
    ranks = torch.randperm(len(xyz), device=idx.device)
    ranks = torch.nn.functional.pad(ranks, (0, 1), value=len(xyz))  # Index -1 comes last.
    slots = ranks[idx].topk(nsample, largest=False).indices
    return _result(idx.gather(1, slots), dist.gather(1, slots))


@mistaken_for("farthest_points")
def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """(new_offset[-1],): a sample of each cloud, starting at its first point."""
    check_shape("xyz", xyz, "n, 3")
    check_shape("new_offset", new_offset, str(offset.numel()))
    counts = with_leading_zero("new_offset", new_offset, xyz).diff()
    return sample(xyz, with_leading_zero("offset", offset, xyz), counts).int()


def batch2offset(batch: Tensor) -> Tensor:
    """The int32 end of each cloud, from the cloud of each point."""
    check_values(batch[:-1] <= batch[1:], "batch must be sorted")
    return batch.bincount().cumsum(0, dtype=torch.int32)


def offset2batch(offset: Tensor) -> Tensor:
    """The int64 cloud of each point, from the end of each cloud."""
    return torch.repeat_interleave(with_leading_zero("offset", offset, offset).diff())


def with_leading_zero(name: str, offset: Tensor, beside: Tensor) -> Tensor:
    check_shape(name, offset, "B")
    return torch.nn.functional.pad(offset.to(beside.device, torch.int64), (1, 0))


def _search_arguments(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None
) -> dict[str, Any]:
    check_shape("xyz", xyz, "n, 3")
    x = y = xyz.detach()
    x_offsets = y_offsets = with_leading_zero("offset", offset, xyz)
    if new_xyz is not None and new_offset is not None:
        check_shape("new_xyz", new_xyz, "m, 3")
        x = new_xyz.detach()
        if new_offset is not offset:  # Left shared, a search of a cloud in itself sorts it once.
            x_offsets = with_leading_zero("new_offset", new_offset, xyz)
    return {"x": x, "y": y, "x_offsets": x_offsets, "y_offsets": y_offsets}


def _all_hits(
    nsample: int, max_radius: float, min_radius: float, arguments: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """Indices and squared distances, nearest first, with -1 in the slots of points too near."""
    if nsample < 1:
        raise ValueError(f"nsample must be at least 1, got {nsample}")
    if not min_radius < max_radius:
        raise ValueError(f"min_radius must be below max_radius, got {min_radius} and {max_radius}")
    reach, slots = max(max_radius, 2 * _SAME_POINT**0.5), 2 * nsample
    while True:  # The fullest ball is known only once it fits.
        dist, idx, count = pointops.radius_neighbors(radius=reach, max_neighbors=slots, **arguments)
        if not (count == slots).any():
            break
        slots *= 4
    is_hit = (dist <= _SAME_POINT) | ((dist >= min_radius**2) & (dist < max_radius**2))
    return idx.masked_fill_(~is_hit, -1), dist


def _result(idx: Tensor, squared: Tensor) -> tuple[Tensor, Tensor]:
    idx = idx.int()
    return idx, squared.sqrt_().masked_fill_(idx < 0, _UNUSED_DIST)
