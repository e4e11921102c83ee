"""Weights for `interpolate`, from the results of a neighbour search."""

import math

import torch
from torch import Tensor

from pointops._dispatch.arguments import check_type
from pointops._ops._shared.checks import check_indices
from pointops._ops._shared.clouds import widened


def inverse_distance_weights(dist: Tensor, idx: Tensor, power: float = 1) -> Tensor:
    """Weights that fall with distance to the given power, and sum to 1 for each query.

    A query that lies on some of its neighbours shares the weight among those, with zero gradient.
    The weights do not depend on the clouds' unit of length.

    Args:
        dist: (..., K) squared distances, as `knn` and `radius_neighbors` give them.
        idx: Shaped as `dist`. A slot of -1 gets weight 0, so a query with no neighbour gets zeros.
        power: Positive. The weights go as `dist ** (-power / 2)`, so 1 is the inverse distance, as
            in `pointnet2_ops`, and 2 its square, as in PyTorch Geometric.

    Returns:
        (..., K), in float64 if `dist` is, and otherwise in float32.

    Examples:
        >>> dist = torch.tensor([[1.0, 9, 0], [0, 4, 9]])
        >>> idx = torch.tensor([[0, 1, -1], [2, 0, 1]])
        >>> pointops.inverse_distance_weights(dist, idx).tolist()
        [[0.75, 0.25, 0.0], [1.0, 0.0, 0.0]]
    """
    _check(dist, idx, power)
    dist, used = widened(dist)[0].contiguous(), idx.contiguous() >= 0
    if dist.shape[-1] == 0:
        return dist.clone()
    smallest = torch.finfo(dist.dtype).tiny
    nearest = torch.where(used, dist.detach(), torch.inf).amin(-1, keepdim=True)
    on_a_neighbor = nearest < smallest
    # Dividing by the nearest distance changes no weight, and keeps the powers within [0, 1]. The
    # other slots get 1 / 1, since masking an infinity afterwards would leave NaN in the gradient.
    varies = used & ~on_a_neighbor
    ratios = torch.where(varies, dist, 1) / torch.where(varies, nearest, 1)
    weights = ratios.pow(-power / 2) * (varies | (used & (dist < smallest)))
    # The nearest slot holds 1, so only the sum of a query with no neighbour is raised.
    shares = weights / weights.sum(-1, keepdim=True).clamp(min=0.5)
    # This makes the incoming gradient dense, or its strides would decide the order of its sums.
    return shares.flatten().view_as(shares)


def _check(dist: Tensor, idx: Tensor, power: float) -> None:
    check_type("dist", dist, "Tensor")
    check_indices("idx", idx)
    if not dist.is_floating_point():
        raise TypeError(f"dist must have a floating type, got {dist.dtype}")
    if dist.dim() == 0 or dist.shape != idx.shape:
        raise ValueError(
            "dist and idx must have the same shape (..., K), "
            f"got {tuple(dist.shape)} and {tuple(idx.shape)}"
        )
    if dist.device != idx.device:
        raise ValueError(
            f"dist and idx must be on the same device, got {dist.device} and {idx.device}"
        )
    if not torch.compiler.is_compiling():
        check_type("power", power, "float")
    if not 0 < power < math.inf:
        raise ValueError(f"power must be positive and finite, got {power}")
