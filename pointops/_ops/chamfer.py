"""Nearest neighbours both ways, and the Chamfer distance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.extension import _C
from pointops._dispatch.op import Gradient, Op
from pointops._ops._shared.clouds import Reduction, empty_loss, fake_loss_backward, widened
from pointops._ops.neighbors import gradient as neighbors_grad


class ChamferNeighbors(NamedTuple):
    """The nearest neighbours both ways."""

    dist1: Tensor
    """(B, N), from each point of `x` to its nearest in `y`."""
    dist2: Tensor
    """(B, M), from each point of `y` to its nearest in `x`."""
    idx1: Tensor
    """(B, N), indices into `y`."""
    idx2: Tensor
    """(B, M), indices into `x`."""


def chamfer_neighbors(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
    norm: int = 2,
) -> ChamferNeighbors:
    """`nearest_neighbor` both ways, in less time than two calls.

    Lengths, offsets and `norm` are as there.

    Args:
        x: (B, N, D) or (N, D).
        y: (B, M, D) or (M, D).

    Returns:
        `dist1` and `idx1`, (B, N), from `x` to `y`; `dist2` and `idx2`, (B, M), from `y` to `x`.

    Examples:
        >>> x, y = torch.tensor([[0.0], [4]]), torch.tensor([[1.0], [2], [6]])
        >>> found = pointops.chamfer_neighbors(x, y)
        >>> found.idx1, found.dist2
        (tensor([0, 1]), tensor([1., 4., 4.]))
    """
    dist1, dist2, idx1, idx2, _, _ = _chamfer_neighbors(
        *widened(x, y), x_lengths, y_lengths, norm, x_offsets, y_offsets
    )
    return ChamferNeighbors(dist1, dist2, idx1, idx2)


def chamfer_distance(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
    squared: bool = True,
    reduction: Reduction = "mean",
    bidirectional: bool = True,
) -> Tensor:
    """The mean distance from `x` to its nearest points in `y`, plus that from `y` to `x`.

    A pair with an empty side has loss 0, and one with a point that is not finite has loss NaN.

    Args:
        x: (B, N, D) or (N, D).
        y: (B, M, D) or (M, D).
        x_lengths: (B,), the points in use in each cloud of `x`. The rest is padding.
        y_lengths: (B,), the same for `y`.
        x_offsets: (B + 1,), for a packed batch, whose clouds lie end to end in `x`, (total, D).
        y_offsets: (B + 1,), the same for `y`.
        squared: Whether the Euclidean distances are squared.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).
        bidirectional: If False, only the distance from `x` to `y`, as for a partial scan `x`.

    Returns:
        A scalar, or (B,) with `reduction="none"`.

    Examples:
        >>> pointops.chamfer_distance(torch.tensor([[0.0], [4]]), torch.tensor([[1.0], [2], [6]]))
        tensor(5.5000)
    """
    loss: Tensor = chamfer_distance_op(
        *widened(x, y),
        x_lengths,
        y_lengths,
        squared,
        reduction,
        x_offsets,
        y_offsets,
        bidirectional,
    )[0]
    return loss


class LossOp(Op):
    """An op whose eager autograd node is in C++: see csrc/ops/chamfer/eager.h."""

    def __init__(
        self, name: str, fake: Callable[..., Any], gradient: Gradient, **options: Any
    ) -> None:
        super().__init__(name, fake, gradient, **options)
        self._with_autograd = _C.loss_with_autograd(name, gradient.backward)


def _loss_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    x_offsets: Tensor | None,
    y_offsets: Tensor | None,
    saved_idx1: Tensor,
    saved_idx2: Tensor,
    squared: bool,
    reduction: str,
    bidirectional: bool,
    halved: bool,
) -> neighbors_grad.Grads:
    if not torch.is_grad_enabled():
        clouds = (x, y, x_lengths, y_lengths, x_offsets, y_offsets)
        grads: neighbors_grad.Grads = _chamfer_distance_backward(
            grad, *clouds, saved_idx1, saved_idx2, squared, reduction, bidirectional, halved
        )
        return grads
    if reduction == "mean" and (x.dim() == 3 or x_offsets is not None):
        grad = grad / max(x.shape[0] if x_offsets is None else x_offsets.shape[0] - 1, 1)
    grad = grad / 2 if halved else grad
    weights1 = neighbors_grad.mean_backward(grad, saved_idx1, x_offsets)
    weights2 = neighbors_grad.mean_backward(grad, saved_idx2, y_offsets) if bidirectional else None
    slope = neighbors_grad.squared_slope if squared else neighbors_grad.euclidean_slope
    return neighbors_grad.both_ways_in_torch(
        weights1, weights2, x, y, saved_idx1, saved_idx2, slope
    )


def _per_point(cloud: Tensor, dtype: torch.dtype) -> Tensor:
    return cloud.new_empty(cloud.shape[:-1], dtype=dtype)


def _fake_chamfer_neighbors(x: Tensor, y: Tensor, *_: Any) -> tuple[Tensor, ...]:
    dtypes = (x.dtype, torch.int64, torch.int32)
    return tuple(_per_point(cloud, dtype) for dtype in dtypes for cloud in (x, y))


def _fake_chamfer_distance(x: Tensor, y: Tensor, *others: Any) -> tuple[Tensor, ...]:
    reduction, x_offsets, _y_offsets, bidirectional = others[3:7]
    is_packed_per_pair = x_offsets is not None and reduction == "none"
    loss = x.new_empty(x_offsets.shape[0] - 1) if is_packed_per_pair else empty_loss(x, reduction)
    saved_idx2 = y.new_empty(y.shape[:-1] if bidirectional else (0,), dtype=torch.int32)
    return loss, _per_point(x, torch.int32), saved_idx2


_chamfer_neighbors = Op(
    "chamfer_neighbors",
    _fake_chamfer_neighbors,
    Gradient(
        neighbors_grad.both_ways,
        results=("dist1", "dist2", "idx1", "idx2", "saved_idx1", "saved_idx2"),
        differentiable=2,
    ),
    folds=True,
)
chamfer_distance_op = LossOp(
    "chamfer_distance",
    _fake_chamfer_distance,
    Gradient(_loss_backward, results=("loss", "saved_idx1", "saved_idx2")),
    folds=True,
    reduced_by="reduction",
)
_chamfer_distance_backward = Op("chamfer_distance_backward", fake_loss_backward)
