"""IoU and NMS of boxes (N, 7), `[x, y, z, dx, dy, dz, heading]`. Only 3D IoUs have gradients."""

from typing import Any, Literal

from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.boxes import kept_boxes, without_heading
from pointops.compat._shared.detection.tensors import as_tensor

__all__ = [
    "boxes_aligned_iou3d_gpu",
    "boxes_bev_iou_cpu",
    "boxes_iou3d_gpu",
    "boxes_iou_bev",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_iou3d_gpu",
]


def boxes_bev_iou_cpu(boxes_a: Any, boxes_b: Any) -> Any:
    """As `boxes_iou_bev`, in float32. It takes NumPy arrays too, and answers as `boxes_b` came."""
    iou = boxes_iou_bev(as_tensor(boxes_a).float(), as_tensor(boxes_b).float())
    return iou if isinstance(boxes_b, Tensor) else iou.numpy()


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """(N, M), seen from above."""
    return _iou(boxes_a, boxes_b, "bev")


def boxes_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """(N, M), by volume."""
    return _iou(boxes_a, boxes_b, "3d")


def paired_boxes_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """(N,), row by row."""
    return _iou(boxes_a, boxes_b, "3d", aligned=True)


def boxes_aligned_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """(N, 1), row by row."""
    return paired_boxes_iou3d_gpu(boxes_a, boxes_b)[:, None]


def nms_gpu(
    boxes: Tensor,
    scores: Tensor,
    thresh: float,
    pre_maxsize: int | None = None,
    *,
    post_max_size: int | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """The first `post_max_size` boxes kept among the best `pre_maxsize`, as indices, and None.

    Callers pass their whole NMS configuration as `kwargs`, which is ignored.
    """
    check_shape("boxes", boxes, "N, 7")
    check_shape("scores", scores, f"{len(boxes)}")
    if pre_maxsize is None or pre_maxsize >= len(boxes):
        return kept_boxes(boxes, scores, thresh)[:post_max_size], None
    best = (-scores).argsort(stable=True)[:pre_maxsize]  # Negated, so that NaN comes last.
    return best[kept_boxes(boxes[best], scores[best], thresh)[:post_max_size]], None


def nms_normal_gpu(
    boxes: Tensor, scores: Tensor, thresh: float, **kwargs: Any
) -> tuple[Tensor, None]:
    """As `nms_gpu`, with every heading taken as 0."""
    return nms_gpu(without_heading(boxes), scores, thresh, **kwargs)


def _iou(a: Tensor, b: Tensor, mode: Literal["3d", "bev"], aligned: bool = False) -> Tensor:
    check_shape("boxes_a", a, "N, 7")
    check_shape("boxes_b", b, f"{len(a)}, 7" if aligned else "M, 7")
    if mode == "bev":  # The original's has no gradient, so its callers need not detach it.
        a, b = a.detach(), b.detach()
    return pointops.box_iou(a, b, mode=mode, aligned=aligned)
