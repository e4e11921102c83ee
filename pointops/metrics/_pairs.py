"""Scores of each pair of clouds, made of the nearest distances both ways."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pointops._dispatch.op import NO_GRADIENT, Gradient, Op
from pointops._ops._shared.clouds import fake_loss_backward, widened
from pointops._ops._shared.packed import cloud_maxima
from pointops._ops.chamfer import chamfer_distance_op, chamfer_neighbors
from pointops._ops.neighbors import gradient as neighbors_grad


class FScore(NamedTuple):
    """How much of each cloud lies near the other."""

    fscore: Tensor
    """(B,), the harmonic mean of precision and recall."""
    precision: Tensor
    """(B,), the share of the prediction's points that lie near the target."""
    recall: Tensor
    """(B,), the share of the target's points that lie near the prediction."""


def cd_l1(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
) -> Tensor:
    """The mean nearest distance, averaged over both ways, as PCN and PoinTr report it.

    Args:
        x: The predictions, (B, N, D) or (N, D). Lengths and offsets are as in `chamfer_distance`.
        y: The targets, (B, M, D) or (M, D).

    Returns:
        (B,), or a scalar for one pair. A pair with an empty side scores NaN.

    Examples:
        >>> x, y = torch.tensor([[[0.0], [4]]]), torch.tensor([[[1.0], [2], [6], [7]]])
        >>> pointops.metrics.cd_l1(x, y)
        tensor([1.7500])
    """
    return _mean_distances(x, y, x_lengths, y_lengths, x_offsets, y_offsets, squared=False)


def cd_l2(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
) -> Tensor:
    """The mean squared nearest distance, summed over both ways.

    PoinTr, PointFlow, PVD and LION report this.

    Args:
        x: The predictions, (B, N, D) or (N, D). Lengths and offsets are as in `chamfer_distance`.
        y: The targets, (B, M, D) or (M, D).

    Returns:
        (B,), or a scalar for one pair. A pair with an empty side scores NaN.

    Examples:
        >>> x, y = torch.tensor([[[0.0], [4]]]), torch.tensor([[[1.0], [2], [6], [7]]])
        >>> pointops.metrics.cd_l2(x, y)
        tensor([7.])
    """
    return _mean_distances(x, y, x_lengths, y_lengths, x_offsets, y_offsets, squared=True)


def hausdorff(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
) -> Tensor:
    """The largest distance from a point of either cloud to its nearest in the other.

    Args:
        x: The predictions, (B, N, D) or (N, D). Lengths and offsets are as in `chamfer_distance`.
        y: The targets, (B, M, D) or (M, D).

    Returns:
        (B,), or a scalar for one pair. A pair with an empty side scores NaN.

    Examples:
        >>> x, y = torch.tensor([[[0.0], [4]]]), torch.tensor([[[1.0], [2], [6], [7]]])
        >>> pointops.metrics.hausdorff(x, y)
        tensor([3.])
    """
    dist1, dist2, idx1, _ = chamfer_neighbors(
        x, y, x_lengths=x_lengths, y_lengths=y_lengths, x_offsets=x_offsets, y_offsets=y_offsets
    )
    squared = torch.maximum(_maxima(dist1, x_offsets), _maxima(dist2, y_offsets))
    has_neighbors = _maxima((idx1 >= 0).to(squared.dtype), x_offsets) > 0
    # The root's slope would be infinite at 0, and at infinity would hide that the score overflowed.
    is_own_root = (squared == 0) | squared.isinf()
    roots = torch.where(is_own_root, squared, torch.where(is_own_root, 1, squared).sqrt())
    return torch.where(has_neighbors | squared.isnan(), roots, torch.nan)


def fscore(
    x: Tensor,
    y: Tensor,
    threshold: float = 0.01,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
) -> FScore:
    """The F-score of the points that lie near the other cloud. It has no gradient.

    Args:
        x: The predictions, (B, N, D) or (N, D). Lengths and offsets are as in `chamfer_distance`.
        y: The targets, (B, M, D) or (M, D).
        threshold: A point is near if its unsquared nearest distance is below this.

    Returns:
        `fscore`, `precision` and `recall`, each (B,). A pair with an empty side scores 0.

    Examples:
        >>> x, y = torch.tensor([[[0.0], [4]]]), torch.tensor([[[1.0], [2], [6], [7]]])
        >>> pointops.metrics.fscore(x, y, threshold=1.5)
        FScore(fscore=tensor([0.3333]), precision=tensor([0.5000]), recall=tensor([0.2500]))
    """
    return FScore(*_fscore(*widened(x, y), x_lengths, y_lengths, x_offsets, y_offsets, threshold))


def density_aware_chamfer(
    x: Tensor,
    y: Tensor,
    alpha: float = 1000,
    power: float = 1,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
) -> Tensor:
    """The distance of Wu et al. (2021), which penalises points that share a neighbour.

    It averages `mean(1 - exp(-alpha a²) * (N / M) / (n^power + 1e-6))` and its mirror image, where
    `a` is the distance from a point of `x` to its nearest in `y`, and `n` counts the points with
    the same neighbour.

    Args:
        x: The predictions, (B, N, D) or (N, D). Lengths and offsets are as in `chamfer_distance`.
        y: The targets, (B, M, D) or (M, D).
        alpha: How quickly a point's score rises with its squared distance.
        power: How much sharing a neighbour costs.

    Returns:
        (B,), or a scalar for one pair. A pair with an empty side scores NaN.

    Examples:
        >>> x, y = torch.tensor([[[0.0], [4]]]), torch.tensor([[[1.0], [2], [6], [7]]])
        >>> pointops.metrics.density_aware_chamfer(x, y, alpha=0.1)
        tensor([0.4716])
    """
    scores: Tensor = _density_aware(
        *widened(x, y), x_lengths, y_lengths, x_offsets, y_offsets, alpha, power
    )[0]
    return scores


def _mean_distances(x: Tensor, y: Tensor, *sizes: Tensor | None, squared: bool) -> Tensor:
    lengths, offsets = sizes[:2], sizes[2:]
    bidirectional, halved, nan_if_empty = True, not squared, True
    scores: Tensor = chamfer_distance_op(
        *widened(x, y), *lengths, squared, "none", *offsets, bidirectional, halved, nan_if_empty
    )[0]
    return scores


def _maxima(values: Tensor, offsets: Tensor | None) -> Tensor:
    """Of each cloud, or 0 for an empty one."""
    return pad(values, (0, 1)).amax(-1) if offsets is None else cloud_maxima(values, offsets)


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
    if not torch.is_grad_enabled():
        clouds = (x, y, x_lengths, y_lengths, x_offsets, y_offsets)
        grads: neighbors_grad.Grads = _density_backward(
            grad, *clouds, saved_idx1, saved_idx2, weights1, weights2, alpha
        )
        return grads

    def slope(difference: Tensor) -> Tensor:
        return alpha * difference * torch.exp(-alpha * difference.square().sum(-1, keepdim=True))

    # A point without a neighbour has weight 0, which would mask the NaN that it must send.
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


_fscore = Op(
    "fscore",
    lambda *inputs: tuple(_per_pair(*inputs) for _ in range(3)),
    NO_GRADIENT,
    folds=True,
    varying=True,
)
_density_aware = Op(
    "density_aware_chamfer",
    _fake_density,
    Gradient(_density_grads, ("scores", "saved_idx1", "saved_idx2", "weights1", "weights2")),
    folds=True,
)
_density_backward = Op("density_aware_chamfer_backward", fake_loss_backward)
