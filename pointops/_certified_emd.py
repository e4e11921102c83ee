"""The true earth mover's distance, to a proven tolerance."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointops._clouds import Reduction, empty_grads, empty_loss, scale_saved_grads, widened
from pointops._op import Gradient, Op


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
    Nor has one that takes more than about 4096 * (N + 1024) bids, the limit on work.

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
    squared: bool = True,
    tolerance: float = 0.01,
    reduction: Reduction = "mean",
) -> Tensor:
    """The cost of `certified_match` as a loss. The other arguments are as there.

    A pair that has not converged still counts, with the cost of the matching that was found.

    Args:
        x: (B, N, D) or (N, D), at any scale.
        y: Shaped as `x`.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Returns:
        A scalar, or (B,) with `reduction="none"`.

    Examples:
        >>> x, y = torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0, 0.5]])
        >>> pointops.certified_emd(x, y, squared=False)
        tensor(0.2500)
    """
    loss: Tensor = _op(*widened(x, y), lengths, squared, tolerance, reduction)[0]
    return loss


def _fake(x: Tensor, y: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return (
        empty_loss(x, options[-1]),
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
    varying=True,
)
