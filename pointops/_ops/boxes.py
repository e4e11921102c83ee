"""The overlap of rotated boxes, and non-maximum suppression by it."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.op import NO_GRADIENT, Gradient, Op
from pointops._ops._shared.clouds import widened

Mode = Literal["3d", "bev"]


def box_iou(a: Tensor, b: Tensor, *, mode: Mode = "3d", aligned: bool = False) -> Tensor:
    """The intersection over union (IoU) of boxes `[x, y, z, dx, dy, dz, heading]`.

    Args:
        a: (..., N, 7).
        b: (..., M, 7). The leading axes broadcast with those of `a`.
        mode: "3d" compares volumes. "bev" compares areas seen from above, and reads no z or dz.
        aligned: Whether to compare only `a[..., n, :]` with `b[..., n, :]`.

    Returns:
        (..., N, M), or (..., N) if aligned, in [0, 1]. A box with a size that is not positive
        overlaps nothing, and one that is not finite gives NaN. Gradients reach both boxes.

    Examples:
        >>> a = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]])
        >>> b = torch.tensor([[1.0, 0, 0, 2, 2, 1, 0], [9, 0, 0, 2, 2, 1, 0]])
        >>> pointops.box_iou(a, b)
        tensor([[0.5000, 0.0000]])
    """
    ious: Tensor = _box_iou(*widened(a, b), mode, aligned)
    return ious


class KeptBoxes(NamedTuple):
    """What non-maximum suppression leaves."""

    keep: Tensor
    """(B, max_keep), the indices of the kept boxes, best first, and then -1."""
    count: Tensor  # type: ignore[assignment]  # It hides tuple.count.
    """(B,), how many were kept."""


def nms(
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    *,
    labels: Tensor | None = None,
    max_keep: int | None = None,
    min_score: float | None = None,
    mode: Mode = "bev",
) -> KeptBoxes:
    """Greedy non-maximum suppression (NMS) of boxes `[x, y, z, dx, dy, dz, heading]`.

    It goes by falling score, ties by rising index, and drops a box whose `box_iou` with a kept one
    is above `threshold`. Boxes that are not finite, and NaN scores, are never kept.

    Args:
        boxes: (B, N, 7), or (N, 7) for one scene.
        scores: (B, N), or (N,), of any floating type.
        threshold: 0 or more.
        labels: Integers shaped as `scores`. Only boxes of the same label suppress each other.
        max_keep: The most to keep in each scene. By default N.
        min_score: Boxes with a lower score are never kept.
        mode: As for `box_iou`.

    Returns:
        `keep`, (B, max_keep), and `count`, (B,); for one scene without the first axis.

    Examples:
        >>> boxes = torch.tensor([[x, 0, 0, 4, 2, 1, 0] for x in (0, 0.5, 9)])
        >>> pointops.nms(boxes, torch.tensor([0.6, 0.9, 0.3]), 0.5)
        KeptBoxes(keep=tensor([ 1,  2, -1]), count=tensor(2))
    """
    return KeptBoxes(*_nms(*widened(boxes), scores, threshold, labels, max_keep, min_score, mode))


def _iou_grads(
    grad: Tensor, a: Tensor, b: Tensor, mode: str, aligned: bool, needs_grad: set[str]
) -> tuple[Tensor | None, Tensor | None]:
    swapped = grad if aligned else grad.mT
    return (
        _box_iou_backward(grad, a, b, mode, aligned) if "a" in needs_grad else None,
        _box_iou_backward(swapped, b, a, mode, aligned) if "b" in needs_grad else None,
    )


def _fake_iou(a: Tensor, b: Tensor, mode: str, aligned: bool) -> Tensor:
    if aligned:
        return a.new_empty(torch.broadcast_shapes(a.shape[:-1], b.shape[:-1]))
    scenes = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_empty((*scenes, a.shape[-2], b.shape[-2]))


def _fake_nms(
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    labels: Tensor | None,
    max_keep: int | None,
    *_: object,
) -> tuple[Tensor, Tensor]:
    *scenes, count, _values = boxes.shape
    keep = boxes.new_empty((*scenes, count if max_keep is None else max_keep), dtype=torch.int64)
    return keep, keep.new_empty(scenes)


_box_iou_backward = Op("box_iou_backward", lambda grad, a, *_: a.new_empty(a.shape))
_box_iou = Op("box_iou", _fake_iou, Gradient(_iou_grads))
_nms = Op("nms", _fake_nms, NO_GRADIENT, varying=True)
