"""The neighbour search of Voxel R-CNN."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import pointops

__all__ = ["VoxelQuery", "VoxelQueryAndGrouping", "voxel_query"]


def voxel_query(
    max_range: Sequence[int],
    radius: float,
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor,
    new_coords: Tensor,
    point_indices: pointops.VoxelGrid | Tensor,
) -> tuple[Tensor, Tensor]:
    """int32 `idx` (M, nsample), zero in rows with no hit, and the mask (M,) of those rows."""
    idx, count = pointops.voxel_query(
        xyz, point_indices, new_xyz, new_coords, max_range=max_range, radius=radius, nsample=nsample
    )
    return idx.int().clamp_(min=0), count == 0


class VoxelQuery:
    apply = staticmethod(voxel_query)


class VoxelQueryAndGrouping(nn.Module):
    def __init__(self, max_range: Sequence[int], radius: float, nsample: int) -> None:
        super().__init__()
        self.max_range, self.radius, self.nsample = max_range, radius, nsample

    def forward(
        self,
        new_coords: Tensor,
        xyz: Tensor,
        xyz_batch_cnt: Tensor,
        new_xyz: Tensor,
        new_xyz_batch_cnt: Tensor,
        features: Tensor,
        voxel2point_indices: pointops.VoxelGrid | Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Features (M, C, nsample), xyz (M, 3, nsample), and the mask (M,) of rows with no hit.

        Such a row holds the first point of its own sample, or zeros if that has none.
        """
        check_counts(xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt)
        idx, empty = voxel_query(
            self.max_range, self.radius, self.nsample, xyz, new_xyz, new_coords, voxel2point_indices
        )
        firsts = torch.where(xyz_batch_cnt > 0, xyz_batch_cnt.cumsum(0) - xyz_batch_cnt, -1)
        fallback = firsts.repeat_interleave(new_xyz_batch_cnt, output_size=len(new_xyz))
        idx = torch.where(empty[:, None], fallback[:, None], idx)
        grouped = [pointops.group(values, idx).mT.contiguous() for values in (features, xyz)]
        return grouped[0], grouped[1], empty


def check_counts(xyz: Tensor, counts: Tensor, new_xyz: Tensor, new_counts: Tensor) -> None:
    _check_counts("xyz_batch_cnt", counts, len(counts), len(xyz))
    _check_counts("new_xyz_batch_cnt", new_counts, len(counts), len(new_xyz))


def _check_counts(name: str, counts: Tensor, samples: int, total: int) -> None:
    values = counts.tolist()
    if counts.shape != (samples,) or sum(values) != total or min(values, default=0) < 0:
        raise ValueError(f"{name} must be {samples} counts that sum to {total}, got {values}")
