"""Box operations in the forms that OpenPCDet and mmcv both want."""

from typing import Any

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.tensors import at_least_float32


def bev_intersection(a: Tensor, b: Tensor, *, aligned: bool = False) -> Tensor:
    """The area that boxes (N, 7) and (M, 7) share, from `iou = area / (a + b - area)`."""
    a, b = at_least_float32(a.detach()), at_least_float32(b.detach())
    iou = pointops.box_iou(a, b, mode="bev", aligned=aligned)
    area_a, area_b = ((boxes[:, 3] * boxes[:, 4]).abs() for boxes in (a, b))
    return iou * ((area_a if aligned else area_a[:, None]) + area_b) / (1 + iou)


def without_heading(boxes: Tensor) -> Tensor:
    check_shape("boxes", boxes, "N, 7")
    return torch.nn.functional.pad(boxes[:, :6], (0, 1))


def kept_boxes(boxes: Tensor, scores: Tensor, threshold: float, **options: Any) -> Tensor:
    """The result of `pointops.nms` for one scene, without its padding. The host waits."""
    check_shape("boxes", boxes, "N, 7")
    keep, count = pointops.nms(boxes, scores, threshold, **options)
    return keep[: int(count)]


def scene_of_each_box(boxes: Tensor) -> Tensor:
    """The `batch_indices` of `boxes` (B, T, 7) once flattened."""
    scenes = torch.arange(len(boxes), device=boxes.device)
    return scenes[:, None].expand(boxes.shape[:2]).flatten()
