"""The compiled `chamfer` and `chamfer_3D`, which projects call from their own autograd Function.

GRNet's and PoinTr's return their results. AtlasNet's and ChamferDistancePytorch's fill tensors of
the caller's, and return 1. Both kinds go by the name `chamfer`, so the arguments tell them apart.
"""

import torch
from torch import Tensor

from pointops import chamfer_neighbors
from pointops._ops._shared.clouds import widened
from pointops._ops.neighbors.gradient import both_ways

__all__ = ["backward", "forward"]


@torch.no_grad()
def forward(xyz1: Tensor, xyz2: Tensor, *outputs: Tensor) -> list[Tensor] | int:
    """Finds dist1, dist2, idx1 and idx2."""
    if len(outputs) not in (0, 4):
        raise TypeError(f"forward takes 2 or 6 tensors, got {2 + len(outputs)}")
    found = chamfer_neighbors(xyz1, xyz2)
    if not outputs:
        return [found.dist1, found.dist2, found.idx1.int(), found.idx2.int()]
    for name, output, result in zip(found._fields, outputs, found, strict=True):
        _checked(name, output, result).copy_(result)
    return 1


@torch.no_grad()
def backward(xyz1: Tensor, xyz2: Tensor, *others: Tensor) -> list[Tensor] | int:
    """Finds the gradients of both clouds.

    `others` are idx1, idx2, grad_dist1 and grad_dist2. Or they are the two gradients to add to,
    then grad_dist1, grad_dist2, idx1 and idx2.
    """
    if len(others) not in (4, 6):
        raise TypeError(f"backward takes 6 or 8 tensors, got {2 + len(others)}")
    if len(others) == 4:
        return _gradients(xyz1, xyz2, *others)
    grads = _gradients(xyz1, xyz2, *others[4:], *others[2:4])
    for name, output, grad in zip(("gradxyz1", "gradxyz2"), others[:2], grads, strict=True):
        _checked(name, output, grad).add_(grad)
    return 1


def _gradients(xyz1: Tensor, xyz2: Tensor, *others: Tensor) -> list[Tensor]:
    idx1, idx2, grad1, grad2 = others
    xyz1, xyz2, grad1, grad2 = widened(xyz1, xyz2, grad1, grad2)
    return list(both_ways(grad1, grad2, xyz1, xyz2, idx1, idx2, norm=2))


def _checked(name: str, output: Tensor, result: Tensor) -> Tensor:
    if output.shape != result.shape:
        raise ValueError(f"{name} must have shape {tuple(result.shape)}, got {tuple(output.shape)}")
    return output
