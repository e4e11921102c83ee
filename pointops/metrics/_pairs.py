"""Scores made of nearest distances: `a` from the prediction `x` to the target `y`, and `b` back.

Clouds and lengths are as in `chamfer_distance`. A pair with an empty side scores NaN, or an F-score
of 0.
"""

from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pointops._chamfer import chamfer_neighbors


class FScore(NamedTuple):
    fscore: Tensor
    precision: Tensor
    recall: Tensor


class _Way:
    """The nearest neighbours of one side's points."""

    def __init__(self, squared: Tensor, idx: Tensor) -> None:
        self.squared = squared
        self.idx = idx
        self.present = (idx >= 0) | squared.isnan()
        self.count = self.present.sum(-1).to(squared.dtype)

    def distances(self) -> Tensor:
        zero = self.squared == 0  # Where the square root has no slope.
        return torch.where(zero, 0, torch.where(zero, 1, self.squared).sqrt())

    def mean(self, values: Tensor) -> Tensor:
        return torch.where(self.present, values, 0).sum(-1) / self.count.clamp(min=1)

    def unless_empty(self, scores: Tensor) -> Tensor:
        return torch.where(self.count > 0, scores, torch.nan)


def _both_ways(
    x: Tensor, y: Tensor, x_lengths: Tensor | None, y_lengths: Tensor | None
) -> tuple[_Way, _Way]:
    found = chamfer_neighbors(x, y, x_lengths=x_lengths, y_lengths=y_lengths)
    return _Way(found.dist1, found.idx1), _Way(found.dist2, found.idx2)


def _check_not_negative(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, got {type(value).__name__}")
        if not value >= 0:
            raise ValueError(f"{name} must be 0 or more, got {value}")


def cd_l1(
    x: Tensor, y: Tensor, *, x_lengths: Tensor | None = None, y_lengths: Tensor | None = None
) -> Tensor:
    """(mean a + mean b) / 2, as PCN and PoinTr report it."""
    a, b = _both_ways(x, y, x_lengths, y_lengths)
    return a.unless_empty((a.mean(a.distances()) + b.mean(b.distances())) / 2)


def cd_l2(
    x: Tensor, y: Tensor, *, x_lengths: Tensor | None = None, y_lengths: Tensor | None = None
) -> Tensor:
    """mean a² + mean b², as PoinTr, PointFlow, PVD and LION report it."""
    a, b = _both_ways(x, y, x_lengths, y_lengths)
    return a.unless_empty(a.mean(a.squared) + b.mean(b.squared))


def hausdorff(
    x: Tensor, y: Tensor, *, x_lengths: Tensor | None = None, y_lengths: Tensor | None = None
) -> Tensor:
    """max(max a, max b)."""
    a, b = _both_ways(x, y, x_lengths, y_lengths)
    distances = pad(torch.cat([a.distances(), b.distances()], -1), (0, 1))  # Never empty.
    return a.unless_empty(distances.amax(-1))


def fscore(
    x: Tensor,
    y: Tensor,
    threshold: float = 0.01,
    *,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
) -> FScore:
    """Precision is the share of `a < threshold`, and recall that of `b`. It has no gradient."""
    _check_not_negative(threshold=threshold)
    a, b = _both_ways(x, y, x_lengths, y_lengths)
    spoilt = a.squared.isnan().any(-1) | b.squared.isnan().any(-1)
    precision, recall = (
        torch.where(spoilt, torch.nan, way.mean(way.distances() < threshold)) for way in (a, b)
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
) -> Tensor:
    """The distance of Wu et al. (2021), which penalises points that share a neighbour.

    It averages mean(1 - exp(-alpha a²) * (N / M) / (n^power + 1e-6)) and its mirror image, where
    `n` counts the points with the same neighbour.
    """
    _check_not_negative(alpha=alpha, power=power)

    def one_way(own: _Way, other: _Way) -> Tensor:
        slots = own.idx + 1  # Slot 0 takes the points that have no neighbour.
        tallies = pad(torch.zeros_like(other.idx), (1, 0)).scatter_add(
            -1, slots, torch.ones_like(slots)
        )
        sharing = tallies.gather(-1, slots).to(own.squared.dtype)
        ratio = (own.count / other.count.clamp(min=1)).unsqueeze(-1)
        return own.mean(1 - torch.exp(-alpha * own.squared) * ratio / (sharing**power + 1e-6))

    a, b = _both_ways(x, y, x_lengths, y_lengths)
    return a.unless_empty((one_way(a, b) + one_way(b, a)) / 2)
