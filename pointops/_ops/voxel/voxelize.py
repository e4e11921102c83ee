"""From points to the occupied voxels of a regular grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.op import NO_GRADIENT, Op
from pointops._ops._shared.clouds import widened


class Voxels(NamedTuple):
    """The V occupied voxels, in the order of their first points."""

    coords: Tensor
    """(V, 4), `[batch, z, y, x]`."""
    inverse: Tensor
    """(total,), the voxel of each point, or -1."""
    count: Tensor  # type: ignore[assignment]  # It hides tuple.count.
    """(V,), all the points of each voxel, however many `idx` lists."""
    idx: Tensor | None
    """(V, max_points), each voxel's first points, and then -1. None without `max_points`."""
    grid_shape: tuple[int, int, int, int]
    """(B, Z, Y, X)."""


def voxelize(
    xyz: Tensor,
    voxel_size: Sequence[float],
    bounds: Sequence[float],
    *,
    offsets: Tensor | None = None,
    max_voxels: int | None = None,
    max_points: int | None = None,
) -> Voxels:
    """Finds the voxels that hold points. The host waits once, for their number.

    The grid has `round((max - min) / size)` cells along each axis, and a point's cell is
    `floor((p - min) / size)` in the points' precision.

    Args:
        xyz: (total, 3).
        voxel_size: Along x, y and z.
        bounds: The three minima, and then the three maxima.
        offsets: (B + 1,), where each cloud of a packed batch starts, and then `total`.
        max_voxels: Keeps only the first so many voxels of each cloud.
        max_points: Lists the first so many points of each voxel in `idx`, for `group`.

    Returns:
        The V occupied voxels, with `coords`, (V, 4), and each point's voxel, (total,).

    Examples:
        >>> xyz = torch.tensor([[2.5, 0, 0], [0.1, 1, 0], [2.9, 0, 0], [9, 0, 0]])
        >>> voxels = pointops.voxelize(xyz, (1, 1, 1), (0, 0, 0, 4, 2, 1))
        >>> voxels.coords.tolist(), voxels.inverse.tolist(), voxels.grid_shape
        ([[0, 0, 0, 2], [0, 0, 1, 0]], [0, 1, 0, -1], (1, 1, 2, 4))
    """
    coords, inverse, count, idx, grid_shape = _op(
        *widened(xyz), _as_list(voxel_size), _as_list(bounds), offsets, max_voxels, max_points
    )
    listed = None if max_points is None else idx
    return Voxels(coords, inverse, count, listed, tuple(grid_shape.tolist()))


def _as_list(values: Any) -> Any:
    """Configurations often hold these as arrays."""
    return values.tolist() if hasattr(values, "tolist") else values


def _fake(xyz: Tensor, *others: Any) -> tuple[Tensor, ...]:
    """The number of voxels is unknown, so `torch.compile` breaks its graph here."""
    voxels = torch.library.get_ctx().new_dynamic_size()
    shapes = (voxels, 4), xyz.shape[:1], (voxels,), (voxels, others[-1] or 0)
    grid_shape = torch.empty(4, dtype=torch.int64, device="cpu")
    return (*(xyz.new_empty(shape, dtype=torch.int64) for shape in shapes), grid_shape)


_op = Op("voxelize", _fake, NO_GRADIENT)
