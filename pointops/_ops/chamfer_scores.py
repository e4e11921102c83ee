"""The ops behind `metrics.fscore` and `metrics.density_aware_chamfer`."""

from typing import Any

import torch
from torch import Tensor

from pointops._dispatch.op import NO_GRADIENT, Gradient, Op
from pointops._ops._shared.clouds import fake_loss_backward
from pointops._ops.chamfer import LossOp
from pointops._ops.neighbors import gradient as neighbors_grad


def _density_grads(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    x_offsets: Tensor | None,
    y_offsets: Tensor | None,
    saved_idx1: Tensor,
    saved_idx2: Tensor,
    weights1: Tensor,
    weights2: Tensor,
    alpha: float,
) -> neighbors_grad.Grads:
    """The kernel's gradients, or plain PyTorch's when a second derivative may follow."""
    if not torch.is_grad_enabled():
        clouds = (x, y, x_lengths, y_lengths, x_offsets, y_offsets)
        grads: neighbors_grad.Grads = _density_backward(
            grad, *clouds, saved_idx1, saved_idx2, weights1, weights2, alpha
        )
        return grads

    def slope(difference: Tensor) -> Tensor:
        return alpha * difference * torch.exp(-alpha * difference.square().sum(-1, keepdim=True))

    # A non-finite point has no neighbour and weight 0. Weight 1 lets its NaN gradient through.
    upstream1, upstream2 = (
        neighbors_grad.mean_backward(grad, saved_idx, offsets) * weights.where(saved_idx >= 0, 1)
        for saved_idx, weights, offsets in [
            (saved_idx1, weights1, x_offsets),
            (saved_idx2, weights2, y_offsets),
        ]
    )
    return neighbors_grad.both_ways_in_torch(
        upstream1, upstream2, x, y, saved_idx1, saved_idx2, slope
    )


def _per_pair(x: Tensor, y: Tensor, *others: Any) -> Tensor:
    offsets = others[2]
    return x.new_empty(x.shape[:-2] if offsets is None else (offsets.shape[0] - 1,))


def _fake_density(x: Tensor, y: Tensor, *others: Any) -> tuple[Tensor, ...]:
    saved = (c.new_empty(c.shape[:-1], dtype=t) for t in (torch.int32, x.dtype) for c in (x, y))
    return _per_pair(x, y, *others), *saved


fscore_op = Op(
    "fscore",
    lambda *inputs: tuple(_per_pair(*inputs) for _ in range(3)),
    NO_GRADIENT,
    folds=True,
    varying=True,
)
density_aware_op = LossOp(
    "density_aware_chamfer",
    _fake_density,
    Gradient(_density_grads, ("scores", "saved_idx1", "saved_idx2", "weights1", "weights2")),
    folds=True,
)
_density_backward = Op("density_aware_chamfer_backward", fake_loss_backward)
