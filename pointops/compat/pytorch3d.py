"""The interface of pytorch3d.loss.chamfer_distance."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from pointops import chamfer_neighbors, nearest_neighbor

__all__ = ["chamfer_distance"]

_Loss = Tensor | tuple[Tensor, Tensor]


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
    if point_reduction == "max" and first.normals is not None and second.normals is not None:
        raise ValueError("normals must be None when point_reduction is 'max'")
    _check_weights(weights, len(first.points))

    options: dict[str, Any] = {
        "x_lengths": first.lengths,
        "y_lengths": second.lengths,
        "norm": norm,
    }
    if single_directional:
        ways = [(first, second, *nearest_neighbor(first.points, second.points, **options))]
    else:
        dist1, dist2, idx1, idx2 = chamfer_neighbors(first.points, second.points, **options)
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

    normal_terms = [
        _normal_term(own.normals, other.normals, idx, abs_cosine)
        for own, other, _, idx in ways
        if own.normals is not None and other.normals is not None
    ]
    return reduced([dist for _, _, dist, _ in ways]), reduced(
        normal_terms
    ) if normal_terms else None


def _check_reductions(batch_reduction: str | None, point_reduction: str | None) -> None:
    if batch_reduction not in ("mean", "sum", None):
        raise ValueError(f"batch_reduction must be 'mean', 'sum' or None, got {batch_reduction!r}")
    if point_reduction not in ("mean", "sum", "max", None):
        raise ValueError(
            f"point_reduction must be 'mean', 'sum', 'max' or None, got {point_reduction!r}"
        )
    if point_reduction is None and batch_reduction is not None:
        raise ValueError(
            f"batch_reduction must be None when point_reduction is, got {batch_reduction!r}"
        )


def _check_weights(weights: Tensor | None, batch: int) -> None:
    if weights is None:
        return
    if weights.shape != (batch,):
        raise ValueError(f"weights must have shape ({batch},), got {tuple(weights.shape)}")
    if not (weights >= 0).all():
        raise ValueError(f"weights must not be negative, got {weights.min().item()}")


def _unpack(name: str, clouds: Any, lengths: Tensor | None, normals: Tensor | None) -> _Clouds:
    if hasattr(clouds, "points_padded"):
        return _Clouds(
            clouds.points_padded(), clouds.num_points_per_cloud(), clouds.normals_padded()
        )
    if not isinstance(clouds, Tensor):
        raise ValueError(f"{name} must be a tensor or Pointclouds, got {type(clouds).__name__}")
    if clouds.dim() != 3:
        raise ValueError(f"{name} must have shape (B, N, D), got {tuple(clouds.shape)}")
    if lengths is not None and (lengths > clouds.shape[1]).any():
        raise ValueError(
            f"{name}_lengths must be at most {clouds.shape[1]}, got {lengths.max().item()}"
        )
    if normals is not None and (normals.dim() != 3 or normals.shape[:2] != clouds.shape[:2]):
        raise ValueError(
            f"{name}_normals must have shape (B, N, D) like {name}, got {tuple(normals.shape)}"
        )
    return _Clouds(clouds, lengths, normals)


def _normal_term(own: Tensor, other: Tensor, idx: Tensor, abs_cosine: bool) -> Tensor:
    found = (idx >= 0).unsqueeze(2)
    own = torch.where(found, own, 0)
    if other.shape[1] == 0:
        return own.sum(2)
    nearest = torch.take_along_dim(other, idx.clamp(min=0).unsqueeze(2), dim=1)
    cosine = cosine_similarity(own, torch.where(found, nearest, 0), dim=2, eps=1e-6)
    return torch.where(idx >= 0, 1 - (cosine.abs() if abs_cosine else cosine), 0)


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
