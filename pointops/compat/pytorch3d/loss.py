"""The interface of pytorch3d.loss.chamfer_distance."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

import pointops
from pointops._ops._shared.clouds import Reduction
from pointops.compat._shared.checks import check_shape
from pointops.compat.pytorch3d._checks import check_per_cloud, check_same_batch_and_dims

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
    first, second = _unpack("x", x, x_lengths, x_normals), _unpack("y", y, y_lengths, y_normals)
    has_normals = first.normals is not None and second.normals is not None
    if point_reduction == "max" and has_normals:
        raise ValueError("point_reduction='max' has no loss for normals: pass clouds without them")
    check_same_batch_and_dims("x and y", first.points, second.points)
    is_weightless = weights is not None and _checked_total(weights, len(first.points)) == 0

    options: dict[str, Any] = {
        "x_lengths": first.lengths,
        "y_lengths": second.lengths,
        "norm": norm,
    }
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
            raise ValueError(f"{name} takes {', '.join(map(repr, choices))} or None, got {value!r}")
    if point_reduction is None and batch_reduction is not None:
        raise ValueError(
            "point_reduction=None keeps each point's loss, so pass batch_reduction=None with it, "
            f"got {batch_reduction!r}"
        )


def _checked_total(weights: Tensor, batch: int) -> float:
    check_per_cloud("weights", weights, batch)
    values: list[float] = weights.tolist()
    if wrong := [value for value in values if not value >= 0]:
        raise ValueError(f"weights must be 0 or more, got {wrong[0]}")
    return sum(values)


def _unpack(name: str, clouds: Any, lengths: Tensor | None, normals: Tensor | None) -> _Clouds:
    if hasattr(clouds, "points_padded"):
        return _Clouds(
            clouds.points_padded(), clouds.num_points_per_cloud(), clouds.normals_padded()
        )
    if not isinstance(clouds, Tensor):
        # Not a TypeError, since callers catch what pytorch3d raises.
        raise ValueError(f"{name} must be a tensor or a Pointclouds, got {type(clouds).__name__}")
    check_shape(name, clouds, "B, N, D")
    batch, size = clouds.shape[:2]
    check_per_cloud(f"{name}_lengths", lengths, batch)
    if lengths is not None and (lengths > size).any():
        raise ValueError(
            f"{name}_lengths must be at most the {size} points of {name}, "
            f"got {lengths.max().item()}"
        )
    if normals is not None:
        check_shape(f"{name}_normals", normals, f"{batch}, {size}, D")
    return _Clouds(clouds, lengths, normals)


def _normal_term(
    own: Tensor, lengths: Tensor | None, other: Tensor, idx: Tensor, abs_cosine: bool
) -> Tensor:
    """1 - cosine for each point. A point with no neighbour costs 1, and padding costs nothing."""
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
