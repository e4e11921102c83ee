"""What lies between the searches and the MLPs in the adapters' PointNet++ modules.

Each is one launch for plain tensors on a GPU, where PyTorch's calls would hold the host up.
"""

import torch
from torch import Tensor

from pointops._dispatch.extension import _C
from pointops._ops.grouping import group
from pointops._ops.neighbors.search import knn, radius_neighbors
from pointops._ops.norm.modules import is_plain_eager


def join_transposed(*parts: Tensor) -> Tensor:
    """(B, sum of C, N), contiguous, of parts (B, N, C). One alone may come back as a view."""
    first = parts[0]
    if first.is_cuda and all(map(is_plain_eager, parts)):
        found = _C.try_join_transposed(list(parts))
        if found is not None:
            return found
    return (first if len(parts) == 1 else torch.cat(parts, 2)).mT.contiguous()


def first_in_balls(xyz: Tensor, centres: Tensor, radius: float, slots: int) -> Tensor:
    """(B, S, slots): the first points of `xyz` (B, N, 3) near each centre, and then -1."""
    return radius_neighbors(_constant(centres), _constant(xyz), radius, slots, order="index").idx


def filled(idx: Tensor) -> Tensor:
    """int32. The unused slots of `first_in_balls` repeat the first hit, or hold 0 without one."""
    idx = idx.int()
    return idx.clamp_(min=idx[..., :1].clamp(min=0))  # The first hit is also the lowest.


def filled_with_offsets(xyz: Tensor, centres: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """`filled(idx)`, and (B, S, slots, 3): where those points lie from their centres."""
    if is_plain_eager(xyz) and (found := _C.try_fill_balls(xyz, centres, idx)) is not None:
        return found
    idx = filled(idx)
    return idx, group(xyz, idx) - centres[..., None, :]


def three_weights(fine: Tensor, coarse: Tensor, least_sum: float) -> tuple[Tensor, Tensor]:
    """The three nearest coarse points of each fine one, and weights without a gradient."""
    dist, idx = knn(_constant(fine), _constant(coarse), 3)
    if is_plain_eager(dist) and _C.try_weigh_three(dist, idx, least_sum):
        return idx, dist
    closeness = (dist.sqrt() + 1e-8).reciprocal().masked_fill(idx < 0, 0)
    return idx.clamp(min=0), closeness / closeness.sum(2, True).clamp(min=least_sum)


def _constant(x: Tensor) -> Tensor:
    return x if is_plain_eager(x) and not x.requires_grad else x.detach()
