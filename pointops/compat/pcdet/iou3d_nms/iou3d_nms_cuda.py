"""The compiled module under `iou3d_nms_utils`. Each call fills a tensor that the caller made."""

from torch import Tensor

import pointops
from pointops.compat._shared.buffers import fill
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.boxes import bev_intersection, kept_boxes, without_heading
from pointops.compat.pcdet.iou3d_nms.iou3d_nms_utils import boxes_iou_bev

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> int:
    """Fills `out` (N, M) with the areas shared, seen from above."""
    check_shape("boxes_a", boxes_a, "N, 7")
    check_shape("boxes_b", boxes_b, "M, 7")
    return fill("out", out, bev_intersection(boxes_a, boxes_b))


def paired_boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> int:
    """Fills `out`, (N,) or (N, 1), with the areas shared row by row."""
    check_shape("boxes_a", boxes_a, "N, 7")
    check_shape("boxes_b", boxes_b, f"{len(boxes_a)}, 7")
    return fill("out", out, bev_intersection(boxes_a, boxes_b, aligned=True))


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> int:
    """Fills `out` (N, M) with the IoU seen from above."""
    return fill("out", out, boxes_iou_bev(boxes_a, boxes_b))


def boxes_aligned_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> int:
    """Fills `out`, (N,) or (N, 1), with the IoU seen from above, row by row."""
    check_shape("boxes_a", boxes_a, "N, 7")
    check_shape("boxes_b", boxes_b, f"{len(boxes_a)}, 7")
    return fill("out", out, pointops.box_iou(boxes_a, boxes_b, mode="bev", aligned=True))


def nms_gpu(boxes: Tensor, keep: Tensor, thresh: float) -> int:
    """For `boxes` sorted best first, writes the kept indices to `keep` and returns their number."""
    check_shape("boxes", boxes, "N, 7")
    check_shape("keep", keep, f"{len(boxes)}")
    kept = kept_boxes(boxes, boxes.new_zeros(len(boxes)), thresh)  # Ties go by index.
    keep[: len(kept)] = kept
    return len(kept)


def nms_normal_gpu(boxes: Tensor, keep: Tensor, thresh: float) -> int:
    """As `nms_gpu`, with every heading taken as 0."""
    return nms_gpu(without_heading(boxes), keep, thresh)


boxes_aligned_overlap_bev_gpu = paired_boxes_overlap_bev_gpu
boxes_iou_bev_cpu = boxes_iou_bev_gpu
