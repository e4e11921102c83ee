"""The arithmetic of PointNet++'s two layers, once their neighbours are known.

The first linear map commutes with gathering, so it is applied to each point once, and not once for
each group that holds the point. Coordinates are subtracted first, to keep their precision.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pointops._ops.grouping import group, interpolate
from pointops.nn._mlp import NARROW, Stage, after_first_linear, linear

# Mapping first takes more launches. On a GPU those cost more than gathering fewer values than this.
LARGE = 2**24


def local_offsets(xyz: Tensor, centres: Tensor, idx: Tensor) -> Tensor:
    """(..., K, D): where the points `idx` lie from their centres."""
    return group(xyz, idx) - centres[..., None, :]


def grouped_rows(offsets: Tensor | None, features: Tensor | None, idx: Tensor) -> Tensor:
    """(..., K, D + C): the offsets, then the features."""
    parts = [] if offsets is None else [offsets]
    parts += [] if features is None else [group(features, idx)]
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def interpolated_rows(
    coarse: Tensor, idx: Tensor, weight: Tensor, skipped: Tensor | None
) -> Tensor:
    rows = interpolate(coarse, idx, weight)
    return rows if skipped is None else torch.cat([rows, skipped], -1)


def gather(
    stages: Sequence[Stage], offsets: Tensor | None, features: Tensor | None, idx: Tensor
) -> tuple[Sequence[Stage], Tensor]:
    """Arguments for `_mlp.run` that give the MLP of `grouped_rows`."""
    if features is None or not _maps_first(stages[0], features, idx.numel()):
        return stages, grouped_rows(offsets, features, idx)
    matrix = stages[0].weight
    if offsets is None:
        return after_first_linear(stages), group(linear(features, matrix), idx)
    of_offsets, of_features = matrix.split([offsets.shape[-1], features.shape[-1]], 1)
    mapped = group(linear(features, of_features), idx).add_(linear(offsets, of_offsets))
    return after_first_linear(stages), mapped


def upsample(
    stages: Sequence[Stage], coarse: Tensor, idx: Tensor, weight: Tensor, skipped: Tensor | None
) -> tuple[Sequence[Stage], Tensor]:
    """Arguments for `_mlp.run` that give the MLP of `interpolated_rows`."""
    if not _maps_first(stages[0], coarse, idx.numel() // idx.shape[-1]):
        return stages, interpolated_rows(coarse, idx, weight, skipped)
    matrix = stages[0].weight
    if skipped is None:
        return after_first_linear(stages), interpolate(linear(coarse, matrix), idx, weight)
    of_coarse, of_skipped = matrix.split([coarse.shape[-1], skipped.shape[-1]], 1)
    mapped = interpolate(linear(coarse, of_coarse), idx, weight).add_(linear(skipped, of_skipped))
    return after_first_linear(stages), mapped


def _maps_first(stage: Stage, features: Tensor, rows: int) -> bool:
    if stage.bias is not None or features.shape[-1] <= NARROW:
        return False
    if not features.is_cuda or torch.compiler.is_compiling():
        return True
    return rows * features.shape[-1] >= LARGE
