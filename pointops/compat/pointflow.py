"""The interface of PointFlow's `StructuralLosses`, and of the backend under it.

Its EMD is unsquared, does not rescale clouds, and ends after nine of the matching's ten rounds.
"""

import torch
from torch import Tensor

from pointops._ops._shared.clouds import fixed_match_backward, widened
from pointops._ops.chamfer import chamfer_neighbors
from pointops._ops.emd.approx import approx_emd_op, approx_match_op, match_cost_op
from pointops._ops.grouping import group

__all__ = [
    "ApproxMatch",
    "MatchCost",
    "MatchCostGrad",
    "NNDistance",
    "NNDistanceGrad",
    "match_cost",
    "nn_distance",
]


def nn_distance(seta: Tensor, setb: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distances to the nearest points, (B, N) and (B, M)."""
    found = chamfer_neighbors(seta, setb)
    return found.dist1, found.dist2


def match_cost(seta: Tensor, setb: Tensor) -> Tensor:
    """The summed cost of matching (B, N, 3) with (B, M, 3), as (B,)."""
    mean: Tensor = approx_emd_op(*widened(seta, setb), None, None, False, "none", True, False)[0]
    return mean * max(seta.shape[-2], setb.shape[-2])


def ApproxMatch(seta: Tensor, setb: Tensor) -> list[Tensor]:
    """The match, (B, M, N), and an empty tensor in place of the original's work array."""
    match = approx_match_op(*widened(seta, setb), True, True, False)
    return [match, match.new_empty(0)]


@torch.no_grad()
def MatchCost(seta: Tensor, setb: Tensor, match: Tensor) -> Tensor:
    cost: Tensor = match_cost_op(*widened(setb, seta, match), False)[0]
    return cost


@torch.no_grad()
def MatchCostGrad(seta: Tensor, setb: Tensor, match: Tensor) -> list[Tensor]:
    """The gradients of each pair's cost."""
    seta, setb, match = widened(seta, setb, match)
    cost, of_b, of_a = match_cost_op(setb, seta, match, False)
    return list(fixed_match_backward(torch.ones_like(cost), seta, setb, of_a, of_b, "none"))


@torch.no_grad()
def NNDistance(seta: Tensor, setb: Tensor) -> list[Tensor]:
    dist1, dist2, idx1, idx2 = chamfer_neighbors(seta, setb)
    return [dist1, idx1.int(), dist2, idx2.int()]


def NNDistanceGrad(
    seta: Tensor, setb: Tensor, idx1: Tensor, idx2: Tensor, grad_dist1: Tensor, grad_dist2: Tensor
) -> list[Tensor]:
    a, b = seta.detach().requires_grad_(), setb.detach().requires_grad_()
    with torch.enable_grad():
        dists = (a - group(b, idx1)).square().sum(2), (b - group(a, idx2)).square().sum(2)
    return list(torch.autograd.grad(dists, (a, b), (grad_dist1, grad_dist2)))
