"""The compiled module under `roipoint_pool3d_utils`."""

from torch import Tensor

from pointops.compat._shared.buffers import fill
from pointops.compat._shared.checks import check_shape
from pointops.compat.pcdet.roipoint_pool3d.roipoint_pool3d_utils import RoIPointPool3dFunction

__all__ = ["forward"]


def forward(points: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, empty: Tensor) -> int:
    """Fills `pooled` (B, M, S, 3 + C) for each box with points, and sets `empty` for the others."""
    check_shape("pooled", pooled, "B, M, S, C")
    rows, flags = RoIPointPool3dFunction.apply(points, features, boxes, 0, pooled.shape[2])
    fill("pooled", pooled, rows, flags[..., None, None] == 0)
    return fill("empty", empty, flags, flags == 1)
