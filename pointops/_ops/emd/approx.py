"""The approximate earth mover's distance of Fan, Su and Guibas (2017)."""

from typing import Any

from torch import Tensor

from pointops._dispatch.op import NO_GRADIENT, Gradient, Op
from pointops._ops._shared.clouds import (
    Reduction,
    empty_grads,
    empty_loss,
    scale_saved_grads,
    widened,
)


def approx_match(x: Tensor, y: Tensor) -> Tensor:
    """The mass that the approximate matching moves from each point of `x` to each point of `y`.

    Args:
        x: (B, N, D) or (N, D), in any unit.
        y: (B, M, D) or (M, D).

    Returns:
        (B, N, M), with no gradient. Each pair's entries sum to about max(N, M).

    Examples:
        >>> x, y = torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0, 0.5]])
        >>> pointops.approx_match(x, y).round(decimals=2)
        tensor([[0., 1.],
                [1., 0.]])
    """
    match: Tensor = approx_match_op(*widened(x, y), False, False)
    return match


def match_cost(x: Tensor, y: Tensor, match: Tensor, *, squared: bool = True) -> Tensor:
    """The sum of `match[b, n, m]` times the distance from `x[b, n]` to `y[b, m]`.

    Args:
        x: (B, N, D) or (N, D).
        y: (B, M, D) or (M, D).
        match: (B, N, M) or (N, M). It is held fixed, and must not require a gradient.
        squared: Whether the Euclidean distances are squared.

    Returns:
        (B,), or a scalar for one pair. Gradients reach both clouds.

    Examples:
        >>> x, y = torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0, 0.5]])
        >>> pointops.match_cost(x, y, torch.tensor([[0.0, 1], [1, 0]]))
        tensor(0.2500)
    """
    if isinstance(match, Tensor) and match.requires_grad:
        raise ValueError("match must not require a gradient, as it gets none: pass match.detach()")
    cost: Tensor = match_cost_op(*widened(x, y, match), squared)[0]
    return cost


def approx_emd(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    squared: bool = True,
    reduction: Reduction = "mean",
) -> Tensor:
    """`match_cost(x, y, approx_match(x, y)) / max(N, M)`, without ever storing the match.

    This is well above the true earth mover's distance, and not symmetric in `x` and `y`.
    Pairs far from unit size are matched as if scaled to it; the loss stays in their own unit.
    A pair with an empty side has loss 0, and one with a point that is not finite has loss NaN.

    Args:
        x: (B, N, D) or (N, D), in any unit.
        y: (B, M, D) or (M, D).
        x_lengths: (B,), the points in use in each cloud of `x`. The rest is padding.
        y_lengths: (B,), the same for `y`.
        squared: Whether moving mass costs the squared Euclidean distance.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Returns:
        A scalar, or (B,) with `reduction="none"`.

    Examples:
        >>> x, y = torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0, 0.5]])
        >>> pointops.approx_emd(x, y)
        tensor(0.1250)
    """
    loss: Tensor = approx_emd_op(*widened(x, y), x_lengths, y_lengths, squared, reduction, False)[0]
    return loss


def _fake_approx_match(
    x: Tensor, y: Tensor, fixed_widths: bool, transposed: bool, *_: Any
) -> Tensor:
    rows, columns = (y, x) if transposed else (x, y)
    return x.new_empty((*rows.shape[:-1], columns.shape[-2]))


def _fake_match_cost(x: Tensor, y: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return empty_loss(x, "none"), *empty_grads(x, y)


def _fake_approx_emd(x: Tensor, y: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return empty_loss(x, options[-3]), *empty_grads(x, y)


def _match_cost_backward(
    grad: Tensor, x: Tensor, y: Tensor, x_grads: Tensor, y_grads: Tensor
) -> tuple[Tensor, Tensor]:
    return scale_saved_grads(grad, x, y, x_grads, y_grads, "none")


_RESULTS = ("loss", "x_grads", "y_grads")

approx_match_op = Op("approx_match", _fake_approx_match, NO_GRADIENT, folds=True)
match_cost_op = Op(
    "match_cost", _fake_match_cost, Gradient(_match_cost_backward, _RESULTS), folds=True
)
approx_emd_op = Op(
    "approx_emd",
    _fake_approx_emd,
    Gradient(scale_saved_grads, _RESULTS),
    folds=True,
    reduced_by="reduction",
)
