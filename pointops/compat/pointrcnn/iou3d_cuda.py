"""PointRCNN's `iou3d_cuda`, and DSVT's `ioubev_nms_cuda`: OpenPCDet's calls, for other boxes.

A box is `[x1, y1, x2, y2, angle]`: two opposite corners, then a clockwise turn about the centre.
"""

import torch
from torch import Tensor

from pointops.compat._shared.checks import check_shape
from pointops.compat.pcdet.iou3d_nms import iou3d_nms_cuda

__all__ = ["boxes_iou_bev_gpu", "boxes_overlap_bev_gpu", "nms_gpu", "nms_normal_gpu"]


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> int:
    """Fills `out` (N, M) with the areas shared."""
    return iou3d_nms_cuda.boxes_overlap_bev_gpu(_as_3d(boxes_a), _as_3d(boxes_b), out)


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> int:
    """Fills `out` (N, M) with the IoU."""
    return iou3d_nms_cuda.boxes_iou_bev_gpu(_as_3d(boxes_a), _as_3d(boxes_b), out)


def nms_gpu(boxes: Tensor, keep: Tensor, thresh: float, device_id: int | None = None) -> int:
    """For `boxes` sorted best first, writes the kept indices to `keep` and returns their number.

    It runs on the device of `boxes`, whose index DSVT passes.
    """
    return iou3d_nms_cuda.nms_gpu(_as_3d(boxes), keep, thresh)


def nms_normal_gpu(boxes: Tensor, keep: Tensor, thresh: float, device_id: int | None = None) -> int:
    """As `nms_gpu`, with every angle taken as 0."""
    return iou3d_nms_cuda.nms_normal_gpu(_as_3d(boxes), keep, thresh)


def _as_3d(boxes: Tensor) -> Tensor:
    check_shape("boxes", boxes, "N, 5")
    first, second, angle = boxes.detach().split(2, 1)
    z, height = torch.zeros_like(angle), torch.ones_like(angle)
    return torch.cat([(first + second) / 2, z, second - first, height, -angle], 1)
