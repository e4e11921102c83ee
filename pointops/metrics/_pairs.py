"""Scores made of nearest distances: `a` from the prediction `x` to the target `y`, and `b` back.

Clouds, lengths and offsets are as in `chamfer_distance`, and there is one score for each pair. A
pair with an empty side scores NaN, or an F-score of 0.
"""

from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pointops._chamfer import chamfer_neighbors
from pointops._packed import cloud_indices, cloud_maxima, cloud_sums


class FScore(NamedTuple):
    fscore: Tensor
    precision: Tensor
    recall: Tensor


class _Direction:
    """The nearest neighbours of one side's points, and reductions over each of its clouds."""

    def __init__(self, squared: Tensor, idx: Tensor, offsets: Tensor | None) -> None:
        self.squared = squared
        self.idx = idx
        self.offsets = offsets
        self.searched = (idx >= 0) | squared.isnan()
        self.count = self.sum(self.searched)

    def distances(self) -> Tensor:
        zero = self.squared == 0  # Where the square root has no slope.
        return torch.where(zero, 0, torch.where(zero, 1, self.squared).sqrt())

    def sum(self, values: Tensor) -> Tensor:
        if self.offsets is None:
            return values.sum(-1).to(self.squared.dtype)
        return cloud_sums(values.to(self.squared.dtype), self.offsets)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(torch.where(self.searched, values, 0)) / self.count.clamp(min=1)

    def max(self, values: Tensor) -> Tensor:
        if self.offsets is None:
            return pad(values, (0, 1)).amax(-1)  # The 0 serves an empty cloud.
        return cloud_maxima(values, self.offsets)

    def for_each_point(self, of_clouds: Tensor) -> Tensor:
        if self.offsets is None:
            return of_clouds.unsqueeze(-1)
        return of_clouds[cloud_indices(self.offsets, self.idx.shape[0])]

    def unless_empty(self, scores: Tensor) -> Tensor:
        return torch.where(self.count > 0, scores, torch.nan)


def _both_ways(
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    x_offsets: Tensor | None,
    y_offsets: Tensor | None,
) -> tuple[_Direction, _Direction]:
    dist1, dist2, idx1, idx2 = chamfer_neighbors(
        x, y, x_lengths=x_lengths, y_lengths=y_lengths, x_offsets=x_offsets, y_offsets=y_offsets
    )
    return _Direction(dist1, idx1, x_offsets), _Direction(dist2, idx2, y_offsets)


def _check_not_negative(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, got {type(value).__name__}")
        if not value >= 0:
            raise ValueError(f"{name} must be 0 or more, got {value}")


def cd_l1(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
) -> Tensor:
    """(mean a + mean b) / 2, as PCN and PoinTr report it."""
    a, b = _both_ways(x, y, x_lengths, y_lengths, x_offsets, y_offsets)
    return a.unless_empty((a.mean(a.distances()) + b.mean(b.distances())) / 2)


def cd_l2(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
) -> Tensor:
    """mean a² + mean b², as PoinTr, PointFlow, PVD and LION report it."""
    a, b = _both_ways(x, y, x_lengths, y_lengths, x_offsets, y_offsets)
    return a.unless_empty(a.mean(a.squared) + b.mean(b.squared))


def hausdorff(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
) -> Tensor:
    """max(max a, max b)."""
    a, b = _both_ways(x, y, x_lengths, y_lengths, x_offsets, y_offsets)
    return a.unless_empty(torch.maximum(a.max(a.distances()), b.max(b.distances())))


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
    """Precision is the share of `a < threshold`, and recall that of `b`. It has no gradient."""
    _check_not_negative(threshold=threshold)
    a, b = _both_ways(x, y, x_lengths, y_lengths, x_offsets, y_offsets)
    has_nan = (a.sum(a.squared) + b.sum(b.squared)).isnan()
    precision, recall = (
        torch.where(has_nan, torch.nan, way.mean(way.distances() < threshold)) for way in (a, b)
    )
    total = precision + recall
    return FScore(torch.where(total == 0, 0, 2 * precision * recall / total), precision, recall)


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

    It averages mean(1 - exp(-alpha a²) * (N / M) / (n^power + 1e-6)) and its mirror image, where
    `n` counts the points with the same neighbour.
    """
    _check_not_negative(alpha=alpha, power=power)

    def one_way(own: _Direction, other: _Direction) -> Tensor:
        slots = own.idx + 1  # Slot 0 takes the points that have no neighbour.
        tallies = pad(torch.zeros_like(other.idx), (1, 0)).scatter_add(
            -1, slots, torch.ones_like(slots)
        )
        sharing = tallies.gather(-1, slots).to(own.squared.dtype)
        ratio = own.for_each_point(own.count / other.count.clamp(min=1))
        return own.mean(1 - torch.exp(-alpha * own.squared) * ratio / (sharing**power + 1e-6))

    a, b = _both_ways(x, y, x_lengths, y_lengths, x_offsets, y_offsets)
    return a.unless_empty((one_way(a, b) + one_way(b, a)) / 2)
