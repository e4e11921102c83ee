"""The rotated IoU of KITTI's evaluation code, which the originals compile with Numba for a GPU."""

from typing import Any

import torch
from torch import Tensor

from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.boxes import bev_intersection

__all__ = ["rotate_iou_gpu_eval"]


def rotate_iou_gpu_eval(
    boxes: Any, query_boxes: Any, criterion: int = -1, device_id: int = 0
) -> Any:
    """From arrays (N, 5) and (K, 5) to float32 (N, K). It runs on the CPU, whatever `device_id`.

    A box is its centre, two sizes and a clockwise angle. The shared area is divided by the union
    for `criterion` -1, by the query box's area for 0, by the other's for 1, and else not at all.
    """
    a, b = _as_3d("boxes", boxes), _as_3d("query_boxes", query_boxes)
    shared = bev_intersection(a, b)
    area_a, area_b = a[:, 3:4] * a[:, 4:5], b[:, 3] * b[:, 4]
    if criterion in (-1, 0, 1):
        whole = area_a + area_b - shared if criterion == -1 else (area_b, area_a)[criterion]
        shared = torch.where(shared == 0, 0, shared / whole)
    return shared.float().numpy()


def _as_3d(name: str, array: Any) -> Tensor:
    boxes = torch.from_numpy(array.astype("float64"))
    check_shape(name, boxes, "N, 5")
    x, y, dx, dy, angle = boxes.unbind(1)
    return torch.stack([x, y, torch.zeros_like(x), dx, dy, torch.ones_like(x), -angle], 1)
