"""`pcdet.ops.bev_pool.bev_pool`, in plain PyTorch."""

from torch import Tensor

import pointops
from pointops._ops._shared.checks import check_values
from pointops.compat._shared.checks import check_shape

__all__ = ["bev_pool"]


def bev_pool(feats: Tensor, coords: Tensor, B: int, D: int, H: int, W: int) -> Tensor:
    """Sums `feats` (N, C) into (B, C, D, H, W), at `coords` (N, 4) of `[h, w, d, batch]`."""
    check_shape("feats", feats, "N, C")
    check_shape("coords", coords, f"{len(feats)}, 4")
    B, D, H, W = map(int, (B, D, H, W))  # BEVFusion passes tensors.
    sums = pointops.scatter_reduce(feats, cells_of(coords, B, D, H, W), B * D * H * W, "sum")
    return sums.view(B, D, H, W, feats.shape[1]).movedim(4, 1).contiguous()


def cells_of(coords: Tensor, B: int, D: int, H: int, W: int) -> Tensor:
    """Rows of the flattened grid (B, D, H, W)."""
    h, w, d, batch = coords.long().unbind(1)
    inside = (coords >= 0).all(1) & (h < H) & (w < W) & (d < D) & (batch < B)
    check_values(inside, f"coords must lie within [H, W, D, B] = {[H, W, D, B]}")
    return ((batch * D + d) * H + h) * W + w
