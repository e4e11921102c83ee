"""The interface of pytorch3d.loss.chamfer_distance."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

import pointops
from pointops._ops._shared.clouds import Reduction
from pointops.compat.pytorch3d._checks import check_norm, check_per_cloud

__all__ = ["chamfer_distance"]

_Loss = Tensor | tuple[Tensor, Tensor]

_FUSED_REDUCTIONS: dict[str | None, Reduction] = {"mean": "mean", "sum": "sum", None: "none"}


class _Clouds(NamedTuple):
    points: Tensor
    lengths: Tensor | None
    normals: Tensor | None


def chamfer_distance(
    x: Any,
    y: Any,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[_Loss, _Loss | None]:
    """The Chamfer loss of two batches of clouds, and that of their normals if both have any.

    Args:
        x, y: Tensors (B, N, D) and (B, M, D), or `Pointclouds`, which bring their own lengths
            and normals.
        weights: (B,), one for each pair. The mean over the batch divides by their sum.
        batch_reduction: "mean", "sum" or None.
        point_reduction: "mean", "sum", "max" (the Hausdorff distance) or None. With None, each
            loss is a tuple of the two directions' values, (B, N) and (B, M).
        norm: 2 for squared Euclidean distances, 1 for Manhattan distances.
        single_directional: Measures from `x` to `y` only.
        abs_cosine: Whether opposite normals count as equal.
    """
    _check_reductions(batch_reduction, point_reduction)
    check_norm(norm)
    first, second = _unpack("x", x, x_lengths, x_normals), _unpack("y", y, y_lengths, y_normals)
    if point_reduction == "max" and first.normals is not None and second.normals is not None:
        raise ValueError("Normals must be None if point_reduction is 'max'")
    if first.points.shape[::2] != second.points.shape[::2]:
        raise ValueError(
            "y does not have the correct shape: B and D must be those of x, "
            f"got {tuple(second.points.shape)} beside {tuple(first.points.shape)}"
        )
    is_weightless = weights is not None and _checked_total(weights, len(first.points)) == 0

    options: dict[str, Any] = {
        "x_lengths": first.lengths,
        "y_lengths": second.lengths,
        "norm": norm,
    }
    has_normals = first.normals is not None and second.normals is not None
    if norm == 2 and point_reduction == "mean" and weights is None and not has_normals:
        return pointops.chamfer_distance(
            first.points,
            second.points,
            x_lengths=first.lengths,
            y_lengths=second.lengths,
            reduction=_FUSED_REDUCTIONS[batch_reduction],
            bidirectional=not single_directional,
        ), None
    if single_directional:
        ways = [(first, second, *pointops.nearest_neighbor(first.points, second.points, **options))]
    else:
        dist1, dist2, idx1, idx2 = pointops.chamfer_neighbors(
            first.points, second.points, **options
        )
        ways = [(first, second, dist1, idx1), (second, first, dist2, idx2)]

    def reduced(terms: list[Tensor]) -> _Loss:
        if weights is not None:
            terms = [term * weights[:, None] for term in terms]
        if point_reduction is None:
            return terms[0] if single_directional else (terms[0], terms[1])
        losses = [
            _over_points(term, clouds.lengths, point_reduction)
            for term, clouds in zip(terms, (first, second), strict=False)
        ]
        combine = torch.maximum if point_reduction == "max" else torch.add
        loss = losses[0] if single_directional else combine(losses[0], losses[1])
        return _over_batch(loss, weights, batch_reduction)

    dists = [dist for _, _, dist, _ in ways]
    normal_terms = [
        _normal_term(own.normals, own.lengths, other.normals, idx, abs_cosine)
        for own, other, _, idx in ways
        if own.normals is not None and other.normals is not None
    ]
    if is_weightless and (single_directional or point_reduction != "max"):
        normal_terms = dists  # pytorch3d gives a second zero here, even with no normals.
    return reduced(dists), reduced(normal_terms) if normal_terms else None


def _check_reductions(batch_reduction: str | None, point_reduction: str | None) -> None:
    for name, value, choices in [
        ("batch_reduction", batch_reduction, ["mean", "sum"]),
        ("point_reduction", point_reduction, ["mean", "sum", "max"]),
    ]:
        if value is not None and value not in choices:
            raise ValueError(f"{name} must be one of {choices} or None, got {value!r}")
    if point_reduction is None and batch_reduction is not None:
        raise ValueError(
            f"Batch reduction must be None if point_reduction is None, got {batch_reduction!r}"
        )


def _checked_total(weights: Tensor, batch: int) -> float:
    check_per_cloud("weights", weights, batch, "weights must be of shape (N,)")
    values: list[float] = weights.tolist()
    if wrong := [value for value in values if not value >= 0]:
        raise ValueError(f"weights cannot be negative, got {wrong[0]}")
    return sum(values)


def _unpack(name: str, clouds: Any, lengths: Tensor | None, normals: Tensor | None) -> _Clouds:
    if hasattr(clouds, "points_padded"):
        return _Clouds(
            clouds.points_padded(), clouds.num_points_per_cloud(), clouds.normals_padded()
        )
    if not isinstance(clouds, Tensor):
        raise ValueError(
            f"{name} must be one of Pointclouds objects or torch.Tensor, "
            f"got {type(clouds).__name__}"
        )
    if clouds.dim() != 3:
        raise ValueError(
            f"Expected points to be of shape (N, P, D), got {tuple(clouds.shape)} for {name}"
        )
    batch, size = clouds.shape[:2]
    check_per_cloud(f"{name}_lengths", lengths, batch, "Expected lengths to be of shape (N,)")
    if lengths is not None and (lengths > size).any():
        raise ValueError(
            f"A length value was too long: {name}_lengths must be at most {size}, "
            f"got {lengths.max().item()}"
        )
    if normals is not None and (normals.dim() != 3 or normals.shape[:2] != clouds.shape[:2]):
        raise ValueError(
            f"Expected normals to be of shape ({batch}, {size}, D), "
            f"got {tuple(normals.shape)} for {name}_normals"
        )
    return _Clouds(clouds, lengths, normals)


def _normal_term(
    own: Tensor, lengths: Tensor | None, other: Tensor, idx: Tensor, abs_cosine: bool
) -> Tensor:
    """A point with no neighbour meets a zero normal, and so costs 1. Padding costs nothing."""
    own = torch.where(idx[..., None] >= 0, own, 0)
    cosine = cosine_similarity(own, pointops.group(other, idx), dim=2, eps=1e-6)
    term = 1 - (cosine.abs() if abs_cosine else cosine)
    if lengths is None:
        return term
    return torch.where(torch.arange(own.shape[1], device=own.device) < lengths[:, None], term, 0)


def _over_points(terms: Tensor, lengths: Tensor | None, reduction: str) -> Tensor:
    if reduction == "max" and terms.shape[1] > 0:
        return terms.max(dim=1).values
    if reduction == "sum":
        return terms.sum(dim=1)
    return terms.sum(dim=1) / (max(terms.shape[1], 1) if lengths is None else lengths.clamp(min=1))


def _over_batch(losses: Tensor, weights: Tensor | None, reduction: str | None) -> Tensor:
    if reduction is None:
        return losses
    if reduction == "sum":
        return losses.sum()
    if weights is None:
        return losses.sum() / max(len(losses), 1)
    return losses.sum() / torch.where(weights.sum() > 0, weights.sum(), 1)
