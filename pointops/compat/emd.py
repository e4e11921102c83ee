"""The interface of PyTorchEMD: clouds are not rescaled, and a match is (B, M, N)."""

import torch
from torch import Tensor

from pointops._ops._shared.clouds import fixed_match_backward, widened
from pointops._ops.emd.approx import approx_emd_op, approx_match_op, match_cost, match_cost_op

__all__ = [
    "approxmatch_forward",
    "earth_mover_distance",
    "matchcost_backward",
    "matchcost_forward",
]


def earth_mover_distance(
    xyz1: Tensor, xyz2: Tensor, transpose: bool = True, *, normalize: bool = False
) -> Tensor:
    """The summed squared cost of the approximate matching, (B,).

    Args:
        xyz1, xyz2: (B, 3, N) and (B, 3, M), or (B, N, 3) and (B, M, 3) without `transpose`.
            Two-dimensional input gains a batch axis.
        normalize: Divides by N, as the copies in PVD and LION do.
    """
    x, y = _points_in_rows("xyz1", xyz1, transpose), _points_in_rows("xyz2", xyz2, transpose)
    per_point: Tensor = approx_emd_op(*widened(x, y), None, None, True, "none", True)[0]
    larger = max(x.shape[1], y.shape[1])
    return per_point * (larger / max(x.shape[1], 1) if normalize else larger)


def approxmatch_forward(xyz1: Tensor, xyz2: Tensor) -> Tensor:
    """The match, (B, M, N), of clouds (B, N, 3) and (B, M, 3)."""
    match: Tensor = approx_match_op(*widened(xyz1, xyz2), True, True)
    return match


def matchcost_forward(xyz1: Tensor, xyz2: Tensor, match: Tensor) -> Tensor:
    """The squared cost, (B,), of a match (B, M, N)."""
    return match_cost(xyz2, xyz1, match)


@torch.no_grad()
def matchcost_backward(
    grad_cost: Tensor, xyz1: Tensor, xyz2: Tensor, match: Tensor
) -> list[Tensor]:
    """The gradients of `xyz1` and `xyz2`, given that of the cost."""
    grad_cost, xyz1, xyz2, match = widened(grad_cost, xyz1, xyz2, match)
    _, unscaled2, unscaled1 = match_cost_op(xyz2, xyz1, match, True)
    return list(fixed_match_backward(grad_cost, xyz1, xyz2, unscaled1, unscaled2, "none"))


def _points_in_rows(name: str, cloud: Tensor, transpose: bool) -> Tensor:
    if not isinstance(cloud, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(cloud).__name__}")
    if cloud.dim() not in (2, 3) or cloud.shape[-2 if transpose else -1] != 3:
        raise ValueError(
            f"{name} must have shape {'(B, 3, N)' if transpose else '(B, N, 3)'} with "
            f"transpose={transpose}, got {tuple(cloud.shape)}"
        )
    batched = cloud if cloud.dim() == 3 else cloud.unsqueeze(0)
    return batched.transpose(1, 2) if transpose else batched
