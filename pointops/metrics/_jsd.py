"""The Jensen-Shannon divergence between two sets of clouds (Achlioptas et al., 2018)."""

import math
import operator

import torch
from torch import Tensor

from pointops._dispatch.arguments import check_type
from pointops._ops._shared.clouds import widened
from pointops._ops.neighbors.search import nearest_neighbor

_RESOLUTIONS = range(3, 257)  # A grid of 2 has no node inside the sphere.
_ROUNDING = 1e-3  # Scaling a shape to the cube may leave a whole face of it just outside.


def jsd(samples: Tensor, references: Tensor, resolution: int = 28) -> float:
    """How differently two sets of clouds fill space, from 0 to 1, as PointFlow reports it.

    A grid spans the cube from -0.5 to 0.5, and keeps its nodes within 0.5 of the origin. Every
    point of a set counts for its nearest node, even from outside that sphere. The result is the
    Jensen-Shannon divergence of the two histograms in bits, or NaN if a point is not finite.
    Scale the clouds to fit: a set with over a tenth of its points outside the cube is an error.

    Args:
        samples: (S, N, 3).
        references: (R, M, 3).
        resolution: The nodes along each axis, from 3 to 256.

    Returns:
        0 for the same occupancy, and 1 for sets that share no node.

    Examples:
        >>> clouds = torch.rand(4, 100, 3) / 4
        >>> pointops.metrics.jsd(clouds, clouds)
        0.0
    """
    _check_set("samples", samples)
    _check_set("references", references)
    if references.device != samples.device:
        raise ValueError(
            f"references must be on the same device as samples ({samples.device}), "
            f"got {references.device}"
        )
    samples, references = widened(samples.detach(), references.detach())
    if references.dtype != samples.dtype:
        raise TypeError(
            f"references must have the same dtype as samples ({samples.dtype}), "
            f"got {references.dtype}"
        )
    check_type("resolution", resolution, "int")
    resolution = operator.index(resolution)
    if resolution not in _RESOLUTIONS:
        raise ValueError(
            f"resolution must lie in [{_RESOLUTIONS[0]}, {_RESOLUTIONS[-1]}], got {resolution}"
        )

    nodes = _nodes_in_sphere(resolution).to(samples)
    p, q = (_histogram(clouds, nodes) for clouds in (samples, references))
    divergence = (_entropy((p + q) / 2) - (_entropy(p) + _entropy(q)) / 2).clamp(0, 1)
    # One transfer, so that the host waits for the GPU once.
    found = torch.stack([divergence, _count_outside(samples), _count_outside(references)]).tolist()
    _check_fit("samples", samples, int(found[1]))
    _check_fit("references", references, int(found[2]))
    return float(found[0])


def _check_set(name: str, clouds: Tensor) -> None:
    check_type(name, clouds, "Tensor")
    if not clouds.is_floating_point():
        raise TypeError(f"{name} must be a floating-point tensor, got {clouds.dtype}")
    if clouds.dim() != 3 or clouds.shape[2] != 3 or clouds.numel() == 0:
        raise ValueError(
            f"{name} must have shape (clouds, points, 3) and hold a point, "
            f"got {tuple(clouds.shape)}"
        )


def _count_outside(clouds: Tensor) -> Tensor:
    reach = clouds.abs().amax(2)
    return ((reach > 0.5 + _ROUNDING) & reach.isfinite()).sum().double()


def _check_fit(name: str, clouds: Tensor, outside: int) -> None:
    """Points far outside all count for the same few nodes, so different sets would look alike."""
    points = clouds.shape[0] * clouds.shape[1]
    if 10 * outside > points:
        raise ValueError(
            f"{name} must have nine tenths of its points in the cube from -0.5 to 0.5, got "
            f"{outside} of {points} outside it. Centre and scale both sets to fit."
        )


def _nodes_in_sphere(resolution: int) -> Tensor:
    """In float32, as in PointFlow: the rounding decides about the nodes on the sphere's surface."""
    steps = torch.arange(resolution, dtype=torch.float64, device="cpu")
    axis = (steps * (1 / (resolution - 1)) - 0.5).float()
    squares = axis.square()
    norms = (squares[:, None, None] + squares[:, None] + squares).sqrt()
    return axis[(norms <= 0.5).nonzero()]


def _histogram(clouds: Tensor, nodes: Tensor) -> Tensor:
    """The share of the points that is nearest to each node. All NaN if a point is not finite."""
    nearest = nearest_neighbor(clouds.flatten(0, 1), nodes).idx
    # Unlike `bincount`, this does not wait for the GPU. Bin 0 counts the non-finite points.
    counts = nearest.new_zeros(len(nodes) + 1).scatter_add_(
        0, nearest + 1, torch.ones_like(nearest)
    )
    return torch.where(counts[0] > 0, torch.nan, counts[1:].double() / len(nearest))


def _entropy(shares: Tensor) -> Tensor:
    return -torch.xlogy(shares, shares).sum() / math.log(2)
