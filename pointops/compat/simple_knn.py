"""The compiled `simple_knn._C`, with which Gaussian splatting sets its first scales."""

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape

__all__ = ["distCUDA2"]


def distCUDA2(points: Tensor) -> Tensor:
    """(P,): the mean squared distance from each of `points` (P, 3) to its three nearest others.

    A missing neighbour counts as the largest float. There is no gradient.
    """
    check_shape("points", points, "P, 3")
    points = points.detach()
    dist, _ = pointops.knn(points, points, 4)
    dist[:, len(points) :] = torch.finfo(dist.dtype).max
    return dist[:, 1:].mean(1)
