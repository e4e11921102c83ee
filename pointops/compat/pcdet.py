"""The voxel query and points-in-boxes interfaces of OpenPCDet."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import pointops
from pointops._roi import roi_mask_op

__all__ = ["VoxelQueryAndGrouping", "points_in_boxes_cpu", "points_in_boxes_gpu", "voxel_query"]

_CPU_MARGIN = 1e-2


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
        _check_counts("xyz_batch_cnt", xyz_batch_cnt, len(xyz_batch_cnt), len(xyz))
        _check_counts("new_xyz_batch_cnt", new_xyz_batch_cnt, len(xyz_batch_cnt), len(new_xyz))
        idx, empty = voxel_query(
            self.max_range, self.radius, self.nsample, xyz, new_xyz, new_coords, voxel2point_indices
        )
        firsts = torch.where(xyz_batch_cnt > 0, xyz_batch_cnt.cumsum(0) - xyz_batch_cnt, -1)
        fallback = firsts.repeat_interleave(new_xyz_batch_cnt, output_size=len(new_xyz))
        idx = torch.where(empty[:, None], fallback[:, None], idx)
        grouped = [pointops.voxel_group(values, idx).mT.contiguous() for values in (features, xyz)]
        return grouped[0], grouped[1], empty


def points_in_boxes_gpu(points: Tensor, boxes: Tensor) -> Tensor:
    """int32 (B, N): the first of `boxes` (B, T, 7) that holds each point, or -1. Any device."""
    return pointops.points_in_boxes(points, boxes).int()


def points_in_boxes_cpu(points: Any, boxes: Any) -> Any:
    """An int32 mask (T, N) for `points` (N, 3) and `boxes` (T, 7), tensors or NumPy arrays."""
    xyz, rois = (
        (values if isinstance(values, Tensor) else torch.from_numpy(values.copy())).float()
        for values in (points, boxes)
    )
    if xyz.dim() != 2 or xyz.shape[1] != 3:
        raise ValueError(f"points must have shape (N, 3), got {tuple(xyz.shape)}")
    scenes = rois.new_zeros(rois.shape[:1], dtype=torch.int64)
    mask = roi_mask_op(xyz[None], rois, scenes, _CPU_MARGIN, False).int()
    return mask if isinstance(boxes, Tensor) else mask.numpy()


def _check_counts(name: str, counts: Tensor, samples: int, total: int) -> None:
    values = counts.tolist()
    if counts.shape != (samples,) or sum(values) != total or min(values, default=0) < 0:
        raise ValueError(f"{name} must be {samples} counts that sum to {total}, got {values}")
