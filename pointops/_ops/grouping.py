"""Gathering features by index, and their weighted sums.

`interpolate` is linear in the features and in the weights, and its two backward ops are linear in
their float arguments too. The gradients of each are the other two, so every derivative is exact.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pointops._dispatch.op import Gradient, Op


def group(features: Tensor, idx: Tensor) -> Tensor:
    """Gathers the rows of `features` that `idx` names. Index -1 gives zeros and takes no gradient.

    Args:
        features: (B, N, C), or flat (total, C), of any floating type, or integers or bools.
        idx: (B, ...) with rows of each cloud, or for flat features (...); int32 or int64.

    Returns:
        (B, ..., C) or (..., C), of the type of `features`.

    Examples:
        >>> features = torch.tensor([[1.0, 2], [3, 4]])
        >>> pointops.group(features, torch.tensor([1, -1, 0])).tolist()
        [[3.0, 4.0], [0.0, 0.0], [1.0, 2.0]]
    """
    grouped: Tensor = _group(features, idx)
    return grouped


def interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """`(weight[..., None] * group(features, idx)).sum(-2)`, without storing the gathered rows.

    Args:
        features: (B, N, C), or flat (total, C), of any floating type.
        idx: (B, ..., K), or for flat features (..., K). A slot of -1 adds nothing and takes no
            gradient, whatever its weight is.
        weight: Shaped as `idx`, of any floating type. It is used as it comes, not normalised.

    Returns:
        (B, ..., C) or (..., C), of the type of `features`, summed in at least float32.

    Examples:
        >>> features = torch.tensor([[1.0, 2], [3, 4]])
        >>> idx, weight = torch.tensor([[0, 1]]), torch.tensor([[0.75, 0.25]])
        >>> pointops.interpolate(features, idx, weight).tolist()
        [[1.5, 2.5]]
    """
    if isinstance(features, Tensor) and isinstance(weight, Tensor) and weight.is_floating_point():
        weight = weight.to(_accumulator_type(features))
    interpolated: Tensor = _interpolate(features, idx, weight)
    return interpolated


def _accumulator_type(features: Tensor) -> torch.dtype:
    return torch.float64 if features.dtype == torch.float64 else torch.float32


def _group_gradient(grad: Tensor, idx: Tensor, features_shape: Sequence[int]) -> list[Tensor]:
    return [_group_backward(grad, idx, None, features_shape)]


def _interpolate_gradient(
    grad: Tensor, features: Tensor, idx: Tensor, weight: Tensor, needs_grad: set[str]
) -> list[Tensor | None]:
    return [
        _group_backward(grad, idx, weight, features.shape) if "features" in needs_grad else None,
        None,
        _weight_backward(grad, features, idx) if "weight" in needs_grad else None,
    ]


def _group_backward_gradient(
    outer: Tensor, grad: Tensor, idx: Tensor, weight: Tensor | None, needs_grad: set[str]
) -> list[Tensor | None]:
    if weight is None:
        return [_group(outer, idx)]
    return [
        _interpolate(outer, idx, weight) if "grad" in needs_grad else None,
        None,
        _weight_backward(grad, outer, idx) if "weight" in needs_grad else None,
    ]


def _weight_backward_gradient(
    outer: Tensor, grad: Tensor, features: Tensor, idx: Tensor, needs_grad: set[str]
) -> list[Tensor | None]:
    return [
        _interpolate(features, idx, outer) if "grad" in needs_grad else None,
        _group_backward(grad, idx, outer, features.shape) if "features" in needs_grad else None,
    ]


def _fake_group(features: Tensor, idx: Tensor) -> Tensor:
    return features.new_empty((*idx.shape, features.shape[-1]))


def _fake_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return features.new_empty((*idx.shape[:-1], features.shape[-1]))


def _fake_group_backward(
    grad: Tensor, idx: Tensor, weight: Tensor | None, features_shape: Sequence[int]
) -> Tensor:
    return grad.new_empty(features_shape)


def _fake_weight_backward(grad: Tensor, features: Tensor, idx: Tensor) -> Tensor:
    return features.new_empty(idx.shape, dtype=_accumulator_type(features))


_group = Op("group", _fake_group, Gradient(_group_gradient))
_interpolate = Op("interpolate", _fake_interpolate, Gradient(_interpolate_gradient))
_group_backward = Op("group_backward", _fake_group_backward, Gradient(_group_backward_gradient))
_weight_backward = Op(
    "interpolate_weight_backward", _fake_weight_backward, Gradient(_weight_backward_gradient)
)
