"""The arithmetic of PointNet++'s two layers, once their neighbours are known.

The first linear map commutes with gathering, so it is applied to each point once, and not once for
each group that holds the point. Coordinates are subtracted first, to keep their precision.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pointops._ops.grouping import group, interpolate
from pointops._ops.norm.modules import allows_tf32, is_plain_eager, try_mlp
from pointops.nn._mlp import NARROW, Stage, after_first_linear, can_pool, linear, run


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


def run_grouped(
    stages: Sequence[Stage],
    offsets: Tensor | None,
    features: Tensor | None,
    idx: Tensor,
    mask: Tensor | None = None,
    pools: bool = False,
) -> Tensor:
    """`_mlp.run` of `grouped_rows`."""
    if features is None or not _maps_first(stages[0], features):
        return run(stages, grouped_rows(offsets, features, idx), mask, pools)
    matrix = stages[0].weight
    if offsets is None:
        return run(after_first_linear(stages), group(linear(features, matrix), idx), mask, pools)
    if not pools or can_pool(stages, offsets):
        found = try_mlp(stages, offsets, mask, pools, (features, idx, None))
        if found is not None:
            return found
    of_offsets, of_features = matrix.split([offsets.shape[-1], features.shape[-1]], 1)
    mapped = group(linear(features, of_features), idx).add_(linear(offsets, of_offsets))
    return run(after_first_linear(stages), mapped, mask, pools)


def run_interpolated(
    stages: Sequence[Stage],
    coarse: Tensor,
    idx: Tensor,
    weight: Tensor,
    skipped: Tensor | None,
    mask: Tensor | None = None,
) -> Tensor:
    """`_mlp.run` of `interpolated_rows`."""
    if not _maps_first(stages[0], coarse):
        return run(stages, interpolated_rows(coarse, idx, weight, skipped), mask)
    matrix = stages[0].weight
    if skipped is None:
        return run(
            after_first_linear(stages), interpolate(linear(coarse, matrix), idx, weight), mask
        )
    if not weight.requires_grad:
        shares = weight.to(torch.promote_types(coarse.dtype, torch.float32))
        found = try_mlp(stages, skipped, mask, False, (coarse, idx, shares))
        if found is not None:
            return found
    of_coarse, of_skipped = matrix.split([coarse.shape[-1], skipped.shape[-1]], 1)
    mapped = interpolate(linear(coarse, of_coarse), idx, weight).add_(linear(skipped, of_skipped))
    return run(after_first_linear(stages), mapped, mask)


def _maps_first(stage: Stage, features: Tensor) -> bool:
    """Few channels are cheaper to gather than their products, unless the kernels of TF32 do it."""
    if stage.bias is not None:
        return False
    if features.shape[-1] > NARROW:
        return True
    return (
        is_plain_eager(features) and features.dtype == torch.float32 and allows_tf32(stage.weight)
    )
