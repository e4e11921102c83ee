"""The interface of Pointnet2_PyTorch: the package `pointnet2_ops`, and its early ROI kernels."""

import torch
from torch import Tensor

import pointops
from pointops._ops._shared.clouds import widened
from pointops._ops.roi import roi_mask_op
from pointops.compat.pointnet2 import pointnet2_modules, pointnet2_utils

__all__ = ["pointnet2_modules", "pointnet2_utils", "roi_avg_pool", "roi_mask"]


def roi_mask(rois: Tensor, batch_indices: Tensor, xyz: Tensor) -> Tensor:
    """A uint8 mask (R, N) for rois `[w, d, h, theta, cx, cy, cz]`, in half sizes.

    A box turns anticlockwise about z by `theta`, and includes its boundary.
    """
    mask: Tensor = roi_mask_op(*widened(xyz, rois), batch_indices, 0.0, True)
    return mask.view(torch.uint8)


def roi_avg_pool(mask: Tensor, batch_indices: Tensor, points: Tensor) -> Tensor:
    """The mean of the features `points` (B, N, C) under each row of `mask`."""
    return pointops.roi_avg_pool(points, mask, batch_indices)
