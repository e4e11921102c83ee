"""Scores of each pair of clouds, from the nearest-neighbour distances in both directions."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pointops._ops._shared.clouds import widened
from pointops._ops.chamfer import chamfer_distance_op, chamfer_neighbors
from pointops._ops.chamfer_scores import density_aware_op, fscore_op
from pointops._ops.reductions.reduce import segment_reduce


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
    # 0 and infinity skip the square root. Its derivative is infinite at 0, and at infinity it is 0,
    # which would hide an overflow from the gradient.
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
    sizes = x_lengths, y_lengths, x_offsets, y_offsets
    return FScore(*fscore_op(*widened(x, y), *sizes, threshold))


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
    scores: Tensor = density_aware_op(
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
    """The largest value of each cloud, or 0 for an empty cloud."""
    if offsets is None:
        return pad(values, (0, 1)).max(-1).values
    return segment_reduce(values, offsets, "max")
