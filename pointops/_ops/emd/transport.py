"""Optimal transport between weighted clouds of any sizes, to a proven tolerance."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.op import Gradient, Op
from pointops._ops._shared.clouds import empty_loss, fixed_match_backward, widened

_PLAN_SLOTS_PER_POINT = 3


class CertifiedTransport(NamedTuple):
    """A transport plan, and the proof of how far from the best one it can be."""

    cost: Tensor
    """(B,): the sum over the plan of mass times distance."""
    lower_bound: Tensor
    """(B,): no plan costs less. It is the weighted sum of the potentials."""
    converged: Tensor
    """(B,): whether `cost <= (1 + tolerance) * lower_bound`."""
    source: Tensor
    """(B, P), with P = 3 * (N + M): the point of `x` that each entry moves mass from, or -1."""
    target: Tensor
    """(B, P): the point of `y` that it moves mass to, or -1."""
    mass: Tensor
    """(B, P), float64: how much it moves, or 0. A pair's entries sum to 1."""
    x_potential: Tensor
    """(B, N), float64: `x_potential[n] + y_potential[m]` never exceeds the distance of n and m."""
    y_potential: Tensor
    """(B, M), float64."""


def certified_transport(
    x: Tensor,
    y: Tensor,
    *,
    x_weights: Tensor | None = None,
    y_weights: Tensor | None = None,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    squared: bool = True,
    tolerance: float = 0.01,
) -> CertifiedTransport:
    """Moves the mass of `x` onto `y`, within `tolerance` of the least cost.

    The cost has gradients to both clouds, with the plan held fixed, and to the weights, through the
    potentials. A pair with an empty cloud costs 0. One with a point or a weight that is not finite
    gets NaN and an empty plan. One that reaches the limit on work has not converged, but its plan
    and its bounds still hold.

    Args:
        x: (B, N, D) or (N, D), at any scale.
        y: (B, M, D) or (M, D).
        x_weights: (B, N), of any floating type, not negative, and scaled to sum to 1 in each cloud.
            Uniform by default.
        y_weights: (B, M).
        x_lengths: (B,), the points in use in each cloud. The rest is padding.
        y_lengths: (B,).
        squared: Whether moving mass costs the squared Euclidean distance.
        tolerance: How far the cost may lie above the lower bound, as a share of it.

    Returns:
        `cost`, `lower_bound` and `converged`, each (B,); the plan as `source`, `target` and `mass`,
            each (B, 3 * (N + M)); `x_potential`, (B, N), and `y_potential`, (B, M).

    Examples:
        >>> x, y = torch.tensor([[0.0], [1], [2]]), torch.tensor([[0.0], [2]])
        >>> plan = pointops.certified_transport(x, y)
        >>> plan.cost, plan.converged
        (tensor(0.3333), tensor(True))
        >>> plan.source[:5].tolist(), plan.target[:5].tolist(), (6 * plan.mass[:5]).tolist()
        ([0, 1, 1, 2, -1], [0, 0, 1, 1, -1], [2.0, 1.0, 1.0, 2.0, 0.0])
    """
    results = transport_op(
        *widened(x, y), x_weights, y_weights, x_lengths, y_lengths, squared, tolerance
    )
    # The backward pass keeps the originals, and the caller may edit these.
    return CertifiedTransport(*[result.clone() for result in results])


def _fake(x: Tensor, y: Tensor, *_: Any) -> tuple[Tensor, ...]:
    per_slot = (*x.shape[:-2], _PLAN_SLOTS_PER_POINT * (x.shape[-2] + y.shape[-2]))
    return (
        empty_loss(x, "none"),
        empty_loss(x, "none"),
        x.new_empty(x.shape[:-2], dtype=torch.bool),
        *(x.new_empty(per_slot, dtype=dtype) for dtype in (torch.long, torch.long, torch.double)),
        *(cloud.new_empty(cloud.shape[:-1], dtype=torch.double) for cloud in (x, y)),
    )


def _backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    x_weights: Tensor | None,
    y_weights: Tensor | None,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    squared: bool,
    cost: Tensor,
    source: Tensor,
    target: Tensor,
    mass: Tensor,
    x_potential: Tensor,
    y_potential: Tensor,
    needs_grad: set[str],
) -> list[Tensor | None]:
    def finish(grads: Tensor, cloud: Tensor, lengths: Tensor | None) -> Tensor:
        """From the gradient of each pair's cost, (B, N, C), to that of the loss."""
        is_spoilt = ~cost.isfinite()[..., None] & _in_use(cloud, lengths)
        grads = grads.masked_fill(is_spoilt[..., None], torch.nan)
        # The cost stands for the inputs, so that a second derivative by any of them raises. Plain
        # arithmetic would silently give zero.
        inputs = cost.to(grads.dtype)[..., None, None].expand(grads.shape)
        none = grads[..., :0, :]
        scaled: Tensor = fixed_match_backward(
            grad.to(grads.dtype), inputs, none, grads, none, "none"
        )[0]
        return scaled

    found: list[Tensor | None] = [None] * 4
    if needs_grad & {"x", "y"}:
        x_grads, y_grads = _point_gradients(x.detach(), y.detach(), source, target, mass, squared)
        found[:2] = (
            finish(x_grads.to(x.dtype), x, x_lengths),
            finish(y_grads.to(y.dtype), y, y_lengths),
        )
    sides = (x, x_weights, x_lengths, x_potential), (y, y_weights, y_lengths, y_potential)
    for place, (cloud, weights, lengths, potential) in enumerate(sides, 2):
        if weights is not None:
            grads = _weight_gradients(weights.detach(), potential, _in_use(cloud, lengths))
            found[place] = finish(grads[..., None], cloud, lengths)[..., 0].to(weights.dtype)
    return found


def _in_use(cloud: Tensor, lengths: Tensor | None) -> Tensor:
    rows = torch.arange(cloud.shape[-2], device=cloud.device)
    return rows >= 0 if lengths is None else rows < lengths.reshape(*cloud.shape[:-2], 1)


def _point_gradients(
    x: Tensor, y: Tensor, source: Tensor, target: Tensor, mass: Tensor, squared: bool
) -> tuple[Tensor, Tensor]:
    """In float64, since one point may have thousands of entries."""
    # Unused slots read and write an added row of zeros.
    x, y = (torch.nn.functional.pad(cloud.double(), (0, 0, 1, 0)) for cloud in (x, y))
    source, target = (
        (rows + 1)[..., None].expand(*rows.shape, x.shape[-1]) for rows in (source, target)
    )
    offsets = x.gather(-2, source) - y.gather(-2, target)
    if not squared:
        largest = offsets.abs().amax(-1, keepdim=True)  # Keeps the squares in range.
        offsets = torch.nn.functional.normalize(
            offsets / largest.masked_fill(largest == 0, 1), dim=-1
        )
    terms = offsets * (mass * (2 if squared else 1))[..., None]
    return (
        torch.zeros_like(x).scatter_add(-2, source, terms)[..., 1:, :],
        -torch.zeros_like(y).scatter_add(-2, target, terms)[..., 1:, :],
    )


def _weight_gradients(weights: Tensor, potential: Tensor, in_use: Tensor) -> Tensor:
    """The potential is the derivative by a scaled weight, and the scaling takes out its mean."""
    weights = weights.double().where(in_use, 0)
    total = weights.sum(-1, keepdim=True)
    mean = (weights / total * potential).sum(-1, keepdim=True)
    return ((potential - mean) / total).where(in_use, 0)


transport_op = Op(
    "certified_transport",
    _fake,
    Gradient(_backward, results=CertifiedTransport._fields),
    folds=True,
    varying=True,
)
