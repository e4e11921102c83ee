"""Pointcept's searches and sampling. None has a gradient."""

from typing import Any

import torch
from torch import Tensor

import pointops
from pointops._ops._shared.checks import check_values
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.packed_sampling import sample
from pointops.compat.pointcept._lookalikes import mistaken_for
from pointops.compat.pointcept._shell import search_shell

_UNUSED_DIST = 1e5


@mistaken_for("knn")
def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`idx` and `dist`, (m, nsample), of `new_xyz` in `xyz`. Unused slots hold -1 and 1e5.

    Without the `new_` arguments, the queries are `xyz` itself.
    """
    dist, idx = pointops.knn(k=nsample, **search_arguments(xyz, offset, new_xyz, new_offset))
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
    arguments = search_arguments(xyz, offset, new_xyz, new_offset)
    return _result(*search_shell(nsample, max_radius, min_radius, spreads=True, **arguments))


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
    arguments = search_arguments(xyz, offset, new_xyz, new_offset)
    rows = torch.arange(len(xyz), device=xyz.device)
    clouds = torch.bucketize(rows, arguments["y_offsets"], right=True)
    order = (clouds * len(xyz) + torch.randperm(len(xyz), device=xyz.device)).argsort()
    arguments["y"] = arguments["y"][order]
    idx, dist = search_shell(nsample, max_radius, min_radius, spreads=False, **arguments)
    return _result(torch.nn.functional.pad(order, (0, 1), value=-1)[idx], dist)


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


def search_arguments(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None
) -> dict[str, Any]:
    check_shape("xyz", xyz, "n, 3")
    x = y = xyz.detach()
    x_offsets = y_offsets = with_leading_zero("offset", offset, xyz)
    if new_xyz is not None and new_offset is not None:
        check_shape("new_xyz", new_xyz, "m, 3")
        x = new_xyz.detach()
        if new_offset is not offset:  # With one tensor for both sides, one tree serves both.
            x_offsets = with_leading_zero("new_offset", new_offset, xyz)
    elif new_xyz is not None and new_xyz is not xyz:
        raise ValueError("new_offset must be given with new_xyz, or the queries would be xyz")
    return {"x": x, "y": y, "x_offsets": x_offsets, "y_offsets": y_offsets}


def _result(idx: Tensor, squared: Tensor) -> tuple[Tensor, Tensor]:
    idx = idx.int()
    return idx, squared.sqrt_().masked_fill_(idx < 0, _UNUSED_DIST)
