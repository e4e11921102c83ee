"""mmcv's overlaps of rotated boxes. In three dimensions, z is the centre of the box here."""

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.boxes import bev_intersection
from pointops.compat._shared.detection.checks import check_choice
from pointops.compat.pcdet.iou3d_nms.iou3d_nms_utils import boxes_iou3d_gpu


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """(N, M), or (N,) if `aligned`, for boxes `[x, y, w, h, angle]`; without gradients.

    "iof" divides the intersection by the area of the first box.
    """
    check_choice("mode", mode, "iou", "iof")
    check_shape("bboxes1", bboxes1, "N, 5")
    check_shape("bboxes2", bboxes2, f"{len(bboxes1)}, 5" if aligned else "M, 5")
    a, b = (from_rectangles(boxes.detach(), clockwise) for boxes in (bboxes1, bboxes2))
    if mode == "iou":
        return pointops.box_iou(a, b, mode="bev", aligned=aligned)
    shared = bev_intersection(a, b, aligned=aligned)
    area = a[:, 3].to(shared.dtype) * a[:, 4]
    ratio = shared / (area if aligned else area[:, None])
    return ratio.masked_fill_(shared == 0, 0).clamp_(max=1)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The IoU (N, M) by volume of boxes (N, 7) and (M, 7)."""
    return boxes_iou3d_gpu(boxes_a, boxes_b)


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The areas (N, M) that boxes (N, 7) and (M, 7) share, seen from above."""
    check_shape("boxes_a", boxes_a, "N, 7")
    check_shape("boxes_b", boxes_b, "M, 7")
    return bev_intersection(boxes_a, boxes_b)


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """The IoU (B, N) of pairs of boxes (B, N, 5), with gradients."""
    check_shape("box1", box1, "B, N, 5")
    check_shape("box2", box2, f"{len(box1)}, {box1.shape[1]}, 5")
    return pointops.box_iou(from_rectangles(box1), from_rectangles(box2), mode="bev", aligned=True)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """The IoU (B, N) of pairs of boxes (B, N, 7), with gradients."""
    check_shape("box3d1", box3d1, "B, N, 7")
    check_shape("box3d2", box3d2, f"{len(box3d1)}, {box3d1.shape[1]}, 7")
    return pointops.box_iou(box3d1, box3d2, aligned=True)


def from_rectangles(rectangles: Tensor, clockwise: bool = True) -> Tensor:
    """Boxes of seven numbers. mmcv's y points down, so its clockwise is our anticlockwise."""
    x, y, w, h, angle = rectangles.unbind(-1)
    one = torch.ones_like(x)
    return torch.stack([x, y, one, w, h, one, angle if clockwise else -angle], -1)
