"""PointRCNN's `roipool3d_cuda`. Each call fills tensors that the caller made.

y points down. A box is `[x, y, z, h, w, l, ry]`, from the centre of its bottom face.
"""

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.buffers import fill
from pointops.compat._shared.checks import check_shape
from pointops.compat.pcdet.roipoint_pool3d.roipoint_pool3d_utils import RoIPointPool3dFunction

__all__ = ["forward", "forward_slow", "pts_in_boxes3d_cpu", "roipool3d_cpu"]


def forward(points: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, empty: Tensor) -> int:
    """Fills `pooled` (B, M, S, 3 + C) with each box's first points, and `empty` (B, M) with flags.

    A box with fewer than S points repeats them, and an empty one gets zeros.
    """
    check_shape("points", points, "B, N, 3")
    check_shape("boxes", boxes, "B, M, 7")
    check_shape("pooled", pooled, "B, M, S, C")
    rows, flags = RoIPointPool3dFunction.apply(
        _swap_y_and_z(points), features.detach(), _upright(boxes), 0, pooled.shape[2]
    )
    rows[..., :3] = _swap_y_and_z(rows[..., :3])
    fill("pooled", pooled, rows)
    return fill("empty", empty, flags)


forward_slow = forward


def roipool3d_cpu(
    points: Tensor,
    boxes: Tensor,
    features: Tensor,
    pooled_points: Tensor,
    pooled_features: Tensor,
    empty: Tensor,
) -> int:
    """As `forward` for one scene, with the points (M, S, 3) apart from the features (M, S, C)."""
    pooled = torch.cat([pooled_points, pooled_features], 2)
    forward(points[None], boxes[None], features[None], pooled[None], empty)
    fill("pooled_points", pooled_points, pooled[..., :3])
    return fill("pooled_features", pooled_features, pooled[..., 3:])


def pts_in_boxes3d_cpu(flags: Tensor, points: Tensor, boxes: Tensor) -> int:
    """Fills `flags` (M, N) with 1 where a box holds a point, and 0 elsewhere."""
    check_shape("points", points, "N, 3")
    check_shape("boxes", boxes, "M, 7")
    scenes = boxes.new_zeros(len(boxes), dtype=torch.int64)
    inside = pointops.roi_mask(_swap_y_and_z(points)[None], _upright(boxes), scenes)
    return fill("flags", flags, inside)


def _swap_y_and_z(points: Tensor) -> Tensor:
    x, y, z = points.detach().unbind(-1)
    return torch.stack([x, z, y], -1)


def _upright(boxes: Tensor) -> Tensor:
    """The boxes as pointops has them, for points whose y and z are swapped."""
    x, y, z, height, width, length, angle = boxes.detach().unbind(-1)
    return torch.stack([x, z, y - height / 2, length, width, height, -angle], -1)
