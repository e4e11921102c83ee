"""The compiled module under `bev_pool`. Runs of rows of `x` are summed, each into one cell."""

import torch
from torch import Tensor

import pointops
from pointops._ops._shared.checks import check_values
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.checks import check_integers
from pointops.compat.pcdet.bev_pool.bev_pool import cells_of

__all__ = ["bev_pool_backward", "bev_pool_forward"]


@torch.no_grad()
def bev_pool_forward(
    x: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, B: int, D: int, H: int, W: int
) -> Tensor:
    """(B, D, H, W, C) from `x` (N, C). A run goes to the cell of its first row of `coords`."""
    check_shape("x", x, f"{len(coords)}, C")
    B, D, H, W = map(int, (B, D, H, W))
    cells, size = _cell_of_each_row(coords, lengths, starts, B, D, H, W), B * D * H * W
    sums = pointops.scatter_reduce(x, cells, size, "sum")
    # The caller's autograd Function returns this, and a view could then not be edited in place.
    return sums.view(B, D, H, W, x.shape[1]).clone()


@torch.no_grad()
def bev_pool_backward(
    grad: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, B: int, D: int, H: int, W: int
) -> Tensor:
    """The gradient (N, C) of `x`."""
    B, D, H, W = map(int, (B, D, H, W))
    check_shape("grad", grad, f"{B}, {D}, {H}, {W}, C")
    cells = _cell_of_each_row(coords, lengths, starts, B, D, H, W)
    return pointops.group(grad.flatten(0, 3), cells)


def _cell_of_each_row(coords: Tensor, lengths: Tensor, starts: Tensor, *grid: int) -> Tensor:
    """A row that lies in no run has -1."""
    check_integers("starts", starts, "R")
    check_integers("lengths", lengths, f"{len(starts)}")
    rows = torch.arange(len(coords), device=coords.device)
    if not len(starts):
        return torch.full_like(rows, -1)
    starts, ends = starts.long(), (starts + lengths).long()
    in_order = (starts >= torch.nn.functional.pad(ends[:-1], (1, 0))) & (ends <= len(coords))
    check_values(in_order & (lengths > 0), "starts and lengths must be rising runs of rows of x")
    runs = (torch.searchsorted(starts, rows, right=True) - 1).clamp_(min=0)
    inside = (rows >= starts[runs]) & (rows < ends[runs])
    return torch.where(inside, cells_of(coords[starts], *grid)[runs], -1)
