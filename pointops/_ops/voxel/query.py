"""The voxel query of Voxel R-CNN (Deng et al., 2021)."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.arguments import whole_numbers
from pointops._dispatch.op import NO_GRADIENT, Op
from pointops._ops._shared.clouds import widened


class VoxelGrid:
    """A sparse index from voxels to points, with memory in proportion to the points.

    Args:
        coords: (N, 4) integers, `[batch, z, y, x]`: row i is the voxel of point i. Where points
            share a voxel, the lowest index stands for it.
        grid_shape: (B, Z, Y, X), of fewer than 2^63 cells.

    Examples:
        >>> coords = torch.tensor([[0, 0, 0, x] for x in range(5)])
        >>> pointops.VoxelGrid(coords, (1, 40, 1600, 1408))
        VoxelGrid(5 points in (1, 40, 1600, 1408) on cpu)
    """

    def __init__(self, coords: Tensor, grid_shape: Sequence[int]) -> None:
        self._grid_shape = whole_numbers("grid_shape", grid_shape)
        self._points, self._runs = _voxel_grid(coords, self._grid_shape)

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """(B, Z, Y, X)."""
        return self._grid_shape

    def __repr__(self) -> str:
        return (
            f"VoxelGrid({len(self._points)} points in {self._grid_shape} on {self._points.device})"
        )


class VoxelQuery(NamedTuple):
    """The points around each of M queries."""

    idx: Tensor
    """(M, nsample). Unused slots repeat the first; a query that finds nothing has -1."""
    count: Tensor  # type: ignore[assignment]  # It hides tuple.count.
    """(M,), the slots used."""


def voxel_query(
    xyz: Tensor,
    grid: VoxelGrid | Tensor,
    new_xyz: Tensor,
    new_coords: Tensor,
    *,
    max_range: Sequence[int],
    radius: float,
    nsample: int,
    order: Literal["scan", "nearest"] = "scan",
) -> VoxelQuery:
    """Finds up to `nsample` points around each query, among the voxels near it.

    Args:
        xyz: (N, 3), the points that `grid` indexes.
        grid: A `VoxelGrid`, or a dense tensor (B, Z, Y, X) of point indices, negative where empty.
        new_xyz: (M, 3), the queries.
        new_coords: (M, 4), their voxels as `[batch, z, y, x]`, which may lie outside the grid.
        max_range: How many voxels to look each way, as (z, y, x).
        radius: The greatest distance from a query to its points.
        nsample: The slots of each query.
        order: "scan" keeps the first points met, with z slowest and x fastest. "nearest" keeps
            the nearest, closest first.

    Returns:
        `idx`, (M, nsample), in which unused slots repeat the first, and `count`, (M,), the slots
        in use. A query that finds nothing has a row of -1.

    Examples:
        >>> coords = torch.tensor([[0, 0, 0, x] for x in range(5)])
        >>> xyz, grid = coords[:, 1:].flip(1).float(), pointops.VoxelGrid(coords, (1, 1, 1, 5))
        >>> pointops.voxel_query(
        ...     xyz, grid, xyz[2:3], coords[2:3], max_range=(2, 2, 2), radius=1, nsample=4
        ... )
        VoxelQuery(idx=tensor([[1, 2, 3, 1]]), count=tensor([3]))
    """
    index = (
        (grid._points, grid._runs, grid.grid_shape)
        if isinstance(grid, VoxelGrid)
        else (grid, None, ())
    )
    xyz, new_xyz = widened(xyz, new_xyz)
    reach = whole_numbers("max_range", max_range)
    return VoxelQuery(
        *_voxel_query(xyz, *index, new_xyz, new_coords, reach, radius, nsample, order)
    )


def _fake_voxel_grid(coords: Tensor, grid_shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    slots = 2 * coords.shape[0] + 17  # SparseGrid::slots_for in csrc/ops/voxel/query/voxel.h.
    points = coords.new_empty(coords.shape[:1], dtype=torch.int32)
    return points, coords.new_empty((slots, 2), dtype=torch.int64)


def _fake_voxel_query(*inputs: Any) -> tuple[Tensor, Tensor]:
    *_, new_coords, _, _, nsample, _ = inputs
    idx = new_coords.new_empty((new_coords.shape[0], nsample), dtype=torch.int64)
    return idx, idx.new_empty(idx.shape[:1])


_voxel_grid = Op("voxel_grid", _fake_voxel_grid, NO_GRADIENT)
_voxel_query = Op("voxel_query", _fake_voxel_query, NO_GRADIENT, varying=True)
