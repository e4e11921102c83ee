"""mmcv's voxelization, and its reduction of points to voxels. Coordinates are `[z, y, x]`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

import pointops
from pointops._ops.voxel.voxelize import voxelize_on_rounded_grid
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.checks import check_choice, check_integers
from pointops.compat._shared.detection.tensors import at_least_float32, constant


def voxelization(
    points: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Puts `points` (N, C), whose first three columns are xyz, into voxels. Always deterministic.

    Returns the first points of the first voxels (V, max_points, C), padded with zeros, their int32
    coordinates (V, 3), and the slots used (V,). If either cap is -1, it returns only each point's
    coordinates (N, 3), which are -1 outside the range.
    """
    check_shape("points", points, "N, C")
    if points.shape[1] < 3:
        raise ValueError(f"points must have 3 columns or more, got {points.shape[1]}")
    points = points.detach()
    if max_points == -1 or max_voxels == -1:
        return _coordinates(at_least_float32(points[:, :3]), voxel_size, coors_range)
    coords, _, count, idx, _ = voxelize_on_rounded_grid(
        points[:, :3], voxel_size, coors_range, max_voxels=max_voxels, max_points=max_points
    )
    assert idx is not None
    return pointops.group(points, idx), coords[:, 1:].int(), count.clamp(max=max_points).int()


class Voxelization(nn.Module):
    """`voxelization` as a layer. `max_voxels` may be a pair, for training and for testing."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int | Sequence[int] = 20000,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.max_num_points, self.deterministic = max_num_points, deterministic
        self.max_voxels = tuple(torch.as_tensor(max_voxels).expand(2).tolist())
        self.grid_size = _grid_size(voxel_size, point_cloud_range)
        self.pcd_shape = [1, self.grid_size[1], self.grid_size[0]]

    def forward(self, input: Tensor) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        max_voxels = self.max_voxels[0 if self.training else 1]
        return voxelization(
            input, self.voxel_size, self.point_cloud_range, self.max_num_points, max_voxels
        )


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """Reduces the `feats` (N, C) that share a row of `coors` (N, D), by "max", "sum" or "mean".

    Returns features (V, C) and coordinates (V, D), sorted by the latter. Points with a negative
    coordinate are dropped. The gradient of a tied maximum goes to the lowest index.
    """
    check_shape("feats", feats, "N, C")
    check_integers("coors", coors, f"{len(feats)}, D")
    voxel_coors, voxel_of_point, _ = distinct_voxels(coors)
    return reduce_voxels(feats, voxel_of_point, len(voxel_coors), reduce_type), voxel_coors


class DynamicScatter(nn.Module):
    """`dynamic_scatter` as a layer, for coordinates with or without the batch index in front."""

    def __init__(
        self, voxel_size: Sequence[float], point_cloud_range: Sequence[float], average_points: bool
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.average_points = average_points

    def forward_single(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        return dynamic_scatter(points, coors, "mean" if self.average_points else "max")

    def forward(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_single(points, coors)


def distinct_voxels(coors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct rows without a negative, sorted; each point's row or -1; each row's count."""
    points = (coors >= 0).all(1).nonzero()[:, 0]
    inside = coors[points].long()
    extents = (inside.amax(0) + 1).tolist() if len(inside) else [1] * coors.shape[1]
    if math.prod(extents) >= 2**63:
        raise ValueError(f"coors must span fewer than 2^63 voxels, got {extents}")
    # One key a row, since `unique` is far slower along an axis.
    strides = constant([math.prod(extents[axis + 1 :]) for axis in range(len(extents))], inside)
    keys, inverse, counts = (
        (inside * strides).sum(1).unique(return_inverse=True, return_counts=True)
    )
    rows = keys[:, None] // strides % constant(extents, inside)
    return (
        rows.to(coors.dtype),
        keys.new_full((len(coors),), -1).index_put_([points], inverse),
        counts,
    )


def reduce_voxels(feats: Tensor, voxel_of_point: Tensor, voxels: int, reduce_type: str) -> Tensor:
    check_choice("reduce_type", reduce_type, "max", "sum", "mean")
    return pointops.scatter_reduce(feats, voxel_of_point, voxels, reduce_type)


def _grid_size(voxel_size: Sequence[float], bounds: Sequence[float]) -> Tensor:
    size, limits = (torch.as_tensor(v, dtype=torch.float64) for v in (voxel_size, bounds))
    if size.shape != (3,) or not (size > 0).all():
        raise ValueError(f"voxel_size must be three positive numbers, got {size.tolist()}")
    if limits.shape != (6,) or not (limits[3:] > limits[:3]).all():
        raise ValueError(f"the range must be three minima, then maxima, got {limits.tolist()}")
    return ((limits[3:] - limits[:3]) / size).round().long()


def _coordinates(xyz: Tensor, voxel_size: Sequence[float], bounds: Sequence[float]) -> Tensor:
    """The cells of `voxelize_on_rounded_grid`, without its wait for the GPU."""
    grid = constant(_grid_size(voxel_size, bounds).tolist(), xyz)
    cells = ((xyz - constant(bounds[:3], xyz)) / constant(voxel_size, xyz)).floor()
    inside = ((cells >= 0) & (cells < grid)).all(1, keepdim=True)
    return torch.where(inside, cells, -1).flip(1).int()
