"""mmcv's non-maximum suppression. Indices come best first, and the host waits for their number."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.boxes import kept_boxes, without_heading
from pointops.compat._shared.detection.checks import check_choice
from pointops.compat._shared.detection.tensors import as_tensor
from pointops.compat.mmcv._iou import from_rectangles


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices kept of `boxes` (N, 7), by their IoU seen from above."""
    return kept_boxes(boxes, scores, iou_threshold)


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """As `nms3d`, with every heading taken as 0."""
    return kept_boxes(without_heading(boxes), scores, iou_threshold)


def nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> tuple[Any, Any]:
    """The kept boxes `[x1, y1, x2, y2, score]` and their indices, as tensors or NumPy arrays.

    `offset` is added to widths and heights. The last two arguments count only if positive.
    """
    corners, scores = as_tensor(boxes), as_tensor(scores)
    keep = _keep_upright(corners, scores, None, iou_threshold, offset, score_threshold, max_num)
    dets = _detections(corners, scores, keep)
    return (dets, keep) if isinstance(boxes, Tensor) else (dets.numpy(), keep.numpy())


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """The kept boxes `[x, y, w, h, angle, score]` and their indices; for no boxes, `dets` and None.

    With `labels` (N,), a box suppresses only those of its own class.
    """
    if len(dets) == 0:
        return dets, None
    labels = None if labels is None else labels.long()
    keep = _keep_rotated(dets, scores, labels, iou_threshold, clockwise)
    return _detections(dets, scores, keep), keep


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: Mapping[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor]:
    """NMS within each class of `idxs` (N,): the kept boxes, each with its score, and their indices.

    `nms_cfg` holds the "type", by default "nms", and its arguments. With None, all are kept.
    """
    if nms_cfg is None:
        keep = scores.argsort(descending=True, stable=True)
        return _detections(boxes, scores, keep), keep
    options = dict(nms_cfg)
    kind = options.pop("type", "nms")
    options.pop("split_thr", None)  # Bounds the original's memory.
    labels = None if options.pop("class_agnostic", class_agnostic) else idxs.long()
    if kind in ("nms", nms):
        keep = _keep_upright(boxes, scores, labels, **options)
    elif kind in ("nms_rotated", nms_rotated):
        keep = _keep_rotated(boxes, scores, labels, **options)
    else:  # Such as the soft NMS of an installed mmcv.
        suppress = kind if callable(kind) else getattr(import_module("mmcv.ops.nms"), kind)
        return _class_by_class(suppress, boxes, scores, labels, **options)
    return _detections(boxes, scores, keep), keep


def _keep_upright(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> Tensor:
    check_shape("boxes", boxes, "N, 4")
    check_shape("scores", scores, f"{len(boxes)}")
    check_choice("offset", offset, 0, 1)
    rectangles = _from_corners(boxes.detach(), offset)
    if score_threshold > 0:  # Strict, unlike `min_score`.
        scores = scores.masked_fill(scores <= score_threshold, torch.nan)
    max_keep = min(max_num, len(boxes)) if max_num > 0 else None
    return kept_boxes(
        from_rectangles(rectangles), scores, iou_threshold, labels=labels, max_keep=max_keep
    )


def _from_corners(boxes: Tensor, offset: int) -> Tensor:
    """`[x, y, w, h, 0]` that never reach beyond the corners, so boxes that touch do not overlap.

    In float64, the centres and sizes of float32 boxes are nearly always exact. Where a distance
    from the centre to a side is not, it is rounded towards zero.
    """
    ends = boxes.to(torch.float64, copy=True).unflatten(1, (2, 2))
    ends[:, 1] += offset
    centres = ends.mean(1, keepdim=True)
    steps = ends - centres
    is_exact = (centres + steps == ends) & (ends - steps == centres)
    back, forth = steps.where(is_exact, steps.nextafter(torch.zeros_like(steps))).unbind(1)
    return torch.nn.functional.pad(torch.cat([centres[:, 0], 2 * forth.minimum(-back)], 1), (0, 1))


def _keep_rotated(
    dets: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    clockwise: bool = True,
) -> Tensor:
    check_shape("dets", dets, "N, 5")
    return kept_boxes(from_rectangles(dets, clockwise), scores, iou_threshold, labels=labels)


def _class_by_class(
    suppress: Callable[..., tuple[Tensor, Tensor]],
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    max_num: int = -1,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    if labels is None:
        labels = torch.zeros_like(scores, dtype=torch.int64)
    kept, new_scores = [labels[:0]], [scores[:0]]
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        dets, keep = suppress(boxes[members], scores[members], **options)
        kept.append(members[keep])
        new_scores.append(dets[:, -1])
    best, order = torch.cat(new_scores).sort(descending=True, stable=True)
    keep = torch.cat(kept)[order[: max_num if max_num > 0 else None]]
    return torch.cat([boxes[keep], best[: len(keep), None]], 1), keep


def _detections(boxes: Tensor, scores: Tensor, keep: Tensor) -> Tensor:
    return torch.cat([boxes[keep], scores[keep, None]], 1)
