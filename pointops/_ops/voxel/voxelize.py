"""From points to the occupied voxels of a regular grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.op import NO_GRADIENT, Op
from pointops._ops._shared.clouds import widened


class _Parts(NamedTuple):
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


class Voxels(_Parts):
    """The V occupied voxels, in the order of their first points. It unpacks into five parts."""

    origin: tuple[float, float, float]
    """The x, y and z of the grid's lowest corner. An attribute only, not one of the five parts."""


def voxelize(
    xyz: Tensor,
    voxel_size: float | Sequence[float],
    bounds: Sequence[float] | None = None,
    *,
    offsets: Tensor | None = None,
    max_voxels: int | None = None,
    max_points: int | None = None,
) -> Voxels:
    """Finds the voxels that hold points. The host waits once, for their number.

    A point gets a voxel if `min <= p < max` along each axis. The grid has as many cells as cover
    that range, and a point's cell is `floor((p - min) / size)`, in the points' precision.

    Args:
        xyz: (total, 3).
        voxel_size: One number, or one each for x, y and z.
        bounds: The three minima, and then the three maxima. Without them every finite point gets
            a voxel, and the grid starts at the last multiple of the size at or below all points.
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
        >>> voxels = pointops.voxelize(xyz - 1, 2.0)
        >>> voxels.inverse.tolist(), voxels.origin
        ([0, 1, 0, 2], (-2.0, -2.0, -2.0))
    """
    return _voxelize(xyz, voxel_size, bounds, offsets, max_voxels, max_points, rounds_grid=False)


def voxelize_on_rounded_grid(
    xyz: Tensor,
    voxel_size: Sequence[float],
    bounds: Sequence[float],
    *,
    max_voxels: int | None = None,
    max_points: int | None = None,
) -> Voxels:
    """`voxelize` by the rule of spconv and mmcv, whose networks are built for their grid's size.

    The grid has `round((max - min) / size)` cells, and a point is inside if its cell is.
    """
    return _voxelize(xyz, voxel_size, bounds, None, max_voxels, max_points, rounds_grid=True)


def _voxelize(
    xyz: Tensor,
    voxel_size: Any,
    bounds: Any,
    offsets: Tensor | None,
    max_voxels: int | None,
    max_points: int | None,
    rounds_grid: bool,
) -> Voxels:
    sizes = _as_list(voxel_size)
    if not isinstance(sizes, Sequence):
        sizes = [sizes] * 3
    limits = [] if bounds is None else _as_list(bounds)
    coords, inverse, count, idx, grid = _op(
        *widened(xyz), sizes, limits, offsets, max_voxels, max_points, rounds_grid
    )
    numbers = grid.tolist()
    voxels = Voxels(coords, inverse, count, None if max_points is None else idx, tuple(numbers[:4]))
    x, y, z = limits[:3] or [cell * size for cell, size in zip(numbers[4:], sizes, strict=True)]
    voxels.origin = x, y, z
    return voxels


def _as_list(values: Any) -> Any:
    """Configurations often hold these as arrays."""
    return values.tolist() if hasattr(values, "tolist") else values


def _fake(
    xyz: Tensor,
    voxel_size: list[float],
    bounds: list[float],
    offsets: Tensor | None,
    max_voxels: int | None,
    max_points: int | None,
    rounds_grid: bool,
) -> tuple[Tensor, ...]:
    """The number of voxels is unknown, so `torch.compile` breaks its graph here."""
    voxels = torch.library.get_ctx().new_dynamic_size()
    shapes = (voxels, 4), xyz.shape[:1], (voxels,), (voxels, max_points or 0)
    grid_shape = torch.empty(4 if bounds else 7, dtype=torch.int64, device="cpu")
    return (*(xyz.new_empty(shape, dtype=torch.int64) for shape in shapes), grid_shape)


_op = Op("voxelize", _fake, NO_GRADIENT)
