"""The arithmetic of PointNet++'s two layers, once their neighbours are known.

The first linear map commutes with gathering, so it is applied to each point once, and not once for
each group that holds the point. Coordinates are subtracted first, to keep their precision.
"""

import torch
from torch import Tensor

from pointops._ops.grouping import group, interpolate
from pointops.nn._mlp import NARROW, Stage, add_linear_, linear


def local_offsets(xyz: Tensor, centres: Tensor, idx: Tensor) -> Tensor:
    """(..., K, D): where the points `idx` lie from their centres."""
    return group(xyz, idx) - centres[..., None, :]


def grouped_rows(offsets: Tensor | None, features: Tensor | None, idx: Tensor) -> Tensor:
    """(..., K, D + C): the offsets, then the features."""
    parts = [] if offsets is None else [offsets]
    parts += [] if features is None else [group(features, idx)]
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def map_groups(
    stage: Stage, offsets: Tensor | None, features: Tensor | None, idx: Tensor
) -> Tensor:
    """The stage's linear map of `grouped_rows`."""
    weight, bias, _ = stage
    if features is None or features.shape[-1] <= NARROW or bias is not None:
        return linear(grouped_rows(offsets, features, idx), weight, bias)
    if offsets is None:
        return group(linear(features, weight), idx)
    of_offsets, of_features = weight.split(
        [offsets.shape[-1], weight.shape[1] - offsets.shape[-1]], 1
    )
    mapped = group(linear(features, of_features), idx.flatten(-2))
    return add_linear_(mapped, offsets.flatten(-3, -2), of_offsets).unflatten(-2, idx.shape[-2:])


def map_interpolated(
    stage: Stage, coarse: Tensor, idx: Tensor, closeness: Tensor, skipped: Tensor | None
) -> Tensor:
    """The stage's linear map of the interpolated `coarse` features, then the `skipped` ones."""
    weight, bias, _ = stage
    if skipped is None:
        mapped = interpolate(linear(coarse, weight), idx, closeness)
    else:
        of_coarse, of_skipped = weight.split([coarse.shape[-1], skipped.shape[-1]], 1)
        mapped = interpolate(linear(coarse, of_coarse), idx, closeness)
        mapped = add_linear_(mapped, skipped, of_skipped)
    return mapped if bias is None else mapped.add_(bias)
