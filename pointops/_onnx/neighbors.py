"""`knn` in plain PyTorch: a table of all distances, and TopK, whose ties go to the lowest index."""

import operator

import torch
from torch import Tensor
from torch.nn.functional import pad

_AXES_AT_ONCE = 4  # More would cost memory, and fewer would cost nodes in feature space.


def build_bvh(y: Tensor, lengths: Tensor | None, offsets: Tensor | None) -> Tensor:
    """A placeholder: the exported search is brute force, and needs no BVH."""
    return y.new_zeros(0, dtype=torch.uint8)


def knn(
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    x_offsets: Tensor | None,
    y_offsets: Tensor | None,
    y_bvh: Tensor | None,
    k: int,
    norm: int,
    for_backward: bool,
) -> tuple[Tensor, Tensor, None]:
    if norm not in (1, 2):
        raise ValueError(f"norm must be 1 or 2, got {norm}")
    if (x_offsets is None) != (y_offsets is None):
        raise ValueError("x_offsets and y_offsets must be given together")

    # TopK fails with fewer than k targets, so k are appended at infinity, where none is picked.
    targets = pad(y, (0, 0, 0, k), value=torch.inf)
    if x_offsets is not None and y_offsets is not None:
        clouds = (_rows(x).unsqueeze(-1) >= x_offsets[1:]).long().sum(1, keepdim=True)
        starts, ends = y_offsets[clouds], y_offsets[clouds + 1]
        in_cloud = (_rows(targets) >= starts) & (_rows(targets) < ends)
        searched = ends > starts
    else:
        in_cloud = _in_use(targets, y, y_lengths).unsqueeze(-2)
        searched = (_in_use(x, x, x_lengths) & in_cloud[..., 0]).unsqueeze(-1)
    finite = _is_finite(x).unsqueeze(-1)
    admitted = in_cloud & _is_finite(targets).unsqueeze(-2)

    # A distance that overflows still ranks before a target that is not admitted.
    table = _distances(x, targets, norm)
    ranks = table.clamp(max=torch.finfo(x.dtype).max).masked_fill(~admitted, torch.inf)
    best, idx = ranks.topk(k, dim=-1, largest=False)
    unused = ~(searched & finite & (best < torch.inf))
    dist = table.gather(-1, idx).masked_fill(unused, 0).masked_fill(searched & ~finite, torch.nan)
    return dist, idx.masked_fill(unused, -1), None


def _rows(points: Tensor) -> Tensor:
    return torch.arange(points.shape[-2], device=points.device)


def _in_use(points: Tensor, cloud: Tensor, lengths: Tensor | None) -> Tensor:
    """A mask of the rows of `points` that are not padding. `points` is `cloud`, or extends it."""
    if lengths is None:
        return _rows(points) < cloud.shape[-2]
    return _rows(points) < (lengths.unsqueeze(-1) if cloud.dim() == 3 else lengths)


def _is_finite(points: Tensor) -> Tensor:
    return (points.abs() < torch.inf).all(points.dim() - 1)


def _distances(x: Tensor, y: Tensor, norm: int) -> Tensor:
    """All distances, from coordinate differences so that clouds far from the origin stay exact."""
    x, y = x.transpose(-1, -2).unsqueeze(-1), y.transpose(-1, -2).unsqueeze(-2)

    def part(first: int) -> Tensor:
        axes = slice(first, first + _AXES_AT_ONCE)
        difference = x[..., axes, :, :] - y[..., axes, :, :]
        return (difference * difference if norm == 2 else difference.abs()).sum(x.dim() - 3)

    # A running sum, so that an ONNX runtime need not hold all the parts at once.
    table = part(0)
    for first in range(_AXES_AT_ONCE, operator.index(x.shape[-3]), _AXES_AT_ONCE):
        table = table + part(first)
    return table
