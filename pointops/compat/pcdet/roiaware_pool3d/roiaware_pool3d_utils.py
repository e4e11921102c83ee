"""Points in boxes `[x, y, z, dx, dy, dz, heading]`, and pooling over the cells of each box."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import pointops
from pointops._ops.roi import roi_mask_op
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.checks import check_choice
from pointops.compat._shared.detection.tensors import as_tensor

__all__ = [
    "RoIAwarePool3d",
    "RoIAwarePool3dFunction",
    "points_in_boxes_cpu",
    "points_in_boxes_gpu",
]

_CPU_MARGIN = 1e-2


def points_in_boxes_gpu(points: Tensor, boxes: Tensor) -> Tensor:
    """int32 (B, N): the first of `boxes` (B, T, 7) that holds each point, or -1. Any device."""
    return pointops.points_in_boxes(points, boxes).int()


def points_in_boxes_cpu(points: Any, boxes: Any) -> Any:
    """An int32 mask (T, N) for `points` (N, 3) and `boxes` (T, 7), tensors or NumPy arrays."""
    xyz, rois = as_tensor(points).float(), as_tensor(boxes).float()
    check_shape("points", xyz, "N, 3")
    scenes = rois.new_zeros(rois.shape[:1], dtype=torch.int64)
    mask = roi_mask_op(xyz[None], rois, scenes, _CPU_MARGIN, False).int()
    return mask if isinstance(boxes, Tensor) else mask.numpy()


class RoIAwarePool3dFunction:
    @staticmethod
    def apply(
        rois: Tensor,
        pts: Tensor,
        pts_feature: Tensor,
        out_size: int | Sequence[int],
        max_pts_each_voxel: int,
        pool_method: str,
    ) -> Tensor:
        check_shape("rois", rois, "R, 7")
        check_shape("pts", pts, "N, 3")
        check_shape("pts_feature", pts_feature, f"{len(pts)}, C")
        check_choice("pool_method", pool_method, "max", "avg")
        if max_pts_each_voxel < 2:
            raise ValueError(f"max_pts_each_voxel must be 2 or more, got {max_pts_each_voxel}")
        return pointops.roi_grid_pool(
            pts[None],
            pts_feature[None],
            rois,
            rois.new_zeros(len(rois), dtype=torch.int64),
            out_size,
            reduce="max" if pool_method == "max" else "mean",
            max_points=max_pts_each_voxel - 1,  # The original spends one slot on a counter.
        )


class RoIAwarePool3d(nn.Module):
    def __init__(self, out_size: int | Sequence[int], max_pts_each_voxel: int = 128) -> None:
        super().__init__()
        self.out_size, self.max_pts_each_voxel = out_size, max_pts_each_voxel

    def forward(
        self, rois: Tensor, pts: Tensor, pts_feature: Tensor, pool_method: str = "max"
    ) -> Tensor:
        """(R, x, y, z, C) for one scene's `rois` (R, 7), `pts` (N, 3) and `pts_feature` (N, C)."""
        return RoIAwarePool3dFunction.apply(
            rois, pts, pts_feature, self.out_size, self.max_pts_each_voxel, pool_method
        )
