"""The true earth mover's distance, to a proven tolerance."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.arguments import check_type
from pointops._dispatch.op import Gradient, Op
from pointops._ops._shared.clouds import (
    Reduction,
    empty_grads,
    empty_loss,
    scale_saved_grads,
    widened,
)
from pointops._ops.emd.transport import transport_op


class CertifiedMatch(NamedTuple):
    """A one-to-one matching, and how far from the best one it can be."""

    cost: Tensor
    """(B,): the mean distance between matched points."""
    lower_bound: Tensor
    """(B,): no matching costs less."""
    assignment: Tensor
    """(B, N): for each point of `x`, its partner in `y`; -1 on padding."""
    converged: Tensor
    """(B,): whether `cost <= (1 + tolerance) * lower_bound`."""


def certified_match(
    x: Tensor,
    y: Tensor,
    *,
    lengths: Tensor | None = None,
    squared: bool = True,
    tolerance: float = 0.01,
) -> CertifiedMatch:
    """Matches each point of `x` to its own point of `y`, within `tolerance` of the least cost.

    The cost has gradients to both clouds, with the assignment held fixed. An empty pair costs 0.
    One with a point that is not finite gets NaN and no assignment, and has not converged.
    Nor has one that reaches the limit on work.

    Args:
        x: (B, N, D) or (N, D), at any scale.
        y: Shaped as `x`.
        lengths: (B,), the points in use in both clouds of each pair. The rest is padding.
        squared: Whether a match costs the squared Euclidean distance.
        tolerance: How far the cost may lie above the lower bound, as a share of it.

    Returns:
        `cost`, `lower_bound` and `converged`, each (B,), and `assignment`, (B, N).

    Examples:
        >>> x, y = torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0, 0.5]])
        >>> match = pointops.certified_match(x, y)
        >>> match.assignment, match.cost, match.converged
        (tensor([1, 0]), tensor(0.1250), tensor(True))
    """
    return CertifiedMatch(*_op(*widened(x, y), lengths, squared, tolerance, "none")[:4])


def certified_emd(
    x: Tensor,
    y: Tensor,
    *,
    lengths: Tensor | None = None,
    x_weights: Tensor | None = None,
    y_weights: Tensor | None = None,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    squared: bool = True,
    tolerance: float = 0.01,
    reduction: Reduction = "mean",
) -> Tensor:
    """The cost of `certified_transport` as a loss. The other arguments are as there.

    For clouds of equal size, with none of the four keywords for one cloud, it is the cost of
    `certified_match`. A pair whose cost could not be proven gets NaN, and so do its gradients.

    Args:
        x: (B, N, D) or (N, D), at any scale.
        y: (B, M, D) or (M, D).
        lengths: (B,), for both clouds. It excludes `x_lengths` and `y_lengths`.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Returns:
        A scalar, or (B,) with `reduction="none"`.

    Examples:
        >>> x, y = torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0, 0.5]])
        >>> pointops.certified_emd(x, y, squared=False)
        tensor(0.2500)
        >>> pointops.certified_emd(x, y[:1], x_weights=torch.tensor([3.0, 1]))
        tensor(0.7500)
    """
    has_own_lengths = x_lengths is not None or y_lengths is not None
    if x_weights is None and y_weights is None and not has_own_lengths and not _sizes_differ(x, y):
        loss: Tensor = _op(*widened(x, y), lengths, squared, tolerance, reduction, True)[0]
        return loss

    if lengths is not None:
        if has_own_lengths:
            raise ValueError("lengths is for both clouds, got it beside x_lengths or y_lengths")
        x_lengths = y_lengths = lengths
    check_type("reduction", reduction, "str")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got '{reduction}'")
    costs: Tensor = transport_op(
        *widened(x, y), x_weights, y_weights, x_lengths, y_lengths, squared, tolerance, True
    )[0]
    if reduction == "none":
        return costs.clone()  # The backward pass keeps the original.
    return costs.mean() if reduction == "mean" and costs.numel() > 0 else costs.sum()


def _sizes_differ(x: Tensor, y: Tensor) -> bool:
    """Arguments that are no clouds are left for the op to refuse."""
    are_clouds = all(isinstance(cloud, Tensor) and cloud.dim() >= 2 for cloud in (x, y))
    return are_clouds and x.shape[-2] != y.shape[-2]


def _fake(
    x: Tensor, y: Tensor, lengths: Any, squared: Any, tolerance: Any, reduction: str, *_: Any
) -> tuple[Tensor, ...]:
    return (
        empty_loss(x, reduction),
        empty_loss(x, "none"),
        x.new_empty(x.shape[:-1], dtype=torch.int64),
        x.new_empty(x.shape[:-2], dtype=torch.bool),
        *empty_grads(x, y),
    )


_op = Op(
    "certified_match",
    _fake,
    Gradient(scale_saved_grads, results=(*CertifiedMatch._fields, "x_grads", "y_grads")),
    folds=True,
    reduced_by="reduction",
    varying=True,
)
