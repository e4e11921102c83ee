"""spconv's voxel generators for NumPy arrays, which run in data loaders. Cells are `[z, y, x]`."""

from collections.abc import Sequence
from typing import Any

import torch

from pointops.compat.spconv.pytorch.utils import PointToVoxel
from pointops.compat.spconv.tensorview import Tensor

__all__ = ["Point2VoxelCPU3d", "VoxelGenerator", "VoxelGeneratorV2"]


class Point2VoxelCPU3d:
    """`PointToVoxel` for the tensors of `cumm.tensorview`."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        self._generator = PointToVoxel(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.grid_size = self._generator.grid_size

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        """Voxels (M, max_points, F) padded with zeros, int32 cells (M, 3), and counts (M,)."""
        return self._generate(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[Tensor, ...]:
        """The same, padded with each voxel's mean."""
        return self._generate(points, empty_mean=True)

    def _generate(self, points: Any, empty_mean: bool) -> tuple[Tensor, ...]:
        parts = self._generator(torch.from_numpy(points.numpy()), empty_mean=empty_mean)
        return tuple(Tensor(part.numpy()) for part in parts)


class VoxelGenerator:
    """The generator of 1.x, from an array (N, F) to the three arrays of `Point2VoxelCPU3d`."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
    ) -> None:
        self.voxel_size = torch.as_tensor(voxel_size, dtype=torch.float32).numpy()
        self.point_cloud_range = torch.as_tensor(point_cloud_range, dtype=torch.float32).numpy()
        self.max_num_points_per_voxel, self._max_voxels = max_num_points, max_voxels
        self.grid_size = torch.tensor(self._generator(3, max_voxels).grid_size[::-1]).numpy()

    def _generator(self, features: int, max_voxels: int) -> PointToVoxel:
        grid = self.voxel_size.tolist(), self.point_cloud_range.tolist()
        return PointToVoxel(*grid, features, max_voxels, self.max_num_points_per_voxel)

    def generate(self, points: Any, max_voxels: int | None = None) -> Any:
        generator = self._generator(points.shape[-1], max_voxels or self._max_voxels)
        return tuple(part.numpy() for part in generator(torch.from_numpy(points.copy())))


class VoxelGeneratorV2(VoxelGenerator):
    """The same, with a dict for a result. OpenPCDet takes this one when it finds it."""

    def generate(self, points: Any, max_voxels: int | None = None) -> Any:
        voxels, cells, counts = super().generate(points, max_voxels)
        is_used = torch.arange(voxels.shape[1]).numpy() < counts[:, None]
        return {
            "voxels": voxels,
            "coordinates": cells,
            "num_points_per_voxel": counts,
            "voxel_point_mask": is_used[..., None].astype(voxels.dtype),
            "voxel_num": len(voxels),
        }
