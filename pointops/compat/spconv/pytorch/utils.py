"""spconv's voxel generator for tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import pointops
from pointops._ops.voxel.voxelize import Voxels, voxelize_on_rounded_grid
from pointops.compat._shared.checks import check_shape

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]


class PointToVoxel:
    """Keeps the first points of the first voxels. It runs on the device of the points."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        self._size, self._bounds = list(map(float, vsize_xyz)), list(map(float, coors_range_xyz))
        self.num_point_features, self.device = num_point_features, torch.device(device)
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        self.grid_size = list(self._voxelize(torch.empty(0, 3, device="cpu")).grid_shape[1:])

    def _voxelize(self, xyz: Tensor) -> Voxels:
        limits = {"max_voxels": self.max_num_voxels, "max_points": self.max_num_points_per_voxel}
        return voxelize_on_rounded_grid(xyz, self._size, self._bounds, **limits)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From (N, F) to voxels (M, max_points, F), int32 `[z, y, x]` (M, 3) and counts (M,).

        Unused slots hold zeros, or with `empty_mean` the mean of the others.
        """
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Also gives each point's voxel, or -1."""
        check_shape("pc", pc, f"N, {self.num_point_features}")
        pc = pc.detach()
        coords, inverse, count, idx, _ = self._voxelize(pc[:, :3])
        assert idx is not None
        voxels = pointops.group(pc, idx)
        if empty_mean:
            means = pointops.group_reduce(pc, idx, "mean")
            voxels = torch.where(idx[..., None] < 0, means[:, None], voxels)
        return voxels, coords[:, 1:].int(), count.clamp(max=idx.shape[1]).int(), inverse


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Each point's row of `seg_res_features`, or `invalid_value` if it has no voxel."""
    filler = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, filler])[pc_voxel_id.to(filler.device)]
