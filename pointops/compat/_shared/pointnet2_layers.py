"""What the PointNet++ modules of all adapters compute, on the kernels of `pointops.nn`.

A module's `groupers` and `mlps` are the original's. They are skipped for fused kernels only where
nobody could tell: a hook or a replaced layer, such as a `SyncBatchNorm`, has them called instead.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pointops._ops.norm.pointnet2 import (
    filled_with_offsets,
    first_in_balls,
    join_transposed,
    three_weights,
)
from pointops.compat._shared.checks import check_shape
from pointops.compat.pointnet2.pointnet2_utils import QueryAndGroup
from pointops.nn import _mlp
from pointops.nn._fusion import is_plain
from pointops.nn._pointnet2_stages import (
    interpolated_rows,
    run_grouped,
    run_interpolated,
)


def abstract_batch(
    module: Any,
    xyz: Tensor,
    centres: Tensor | None,
    features: Tensor | None,
    takes_max: bool = True,
) -> Tensor:
    """(B, C, S): all the module's scales around `centres` (B, S, 3), of `features` (B, C, N)."""
    if centres is not None:
        check_shape("xyz", xyz, "B, N, 3")
        check_shape("new_xyz", centres, "B, S, 3")
    rows = None
    if features is not None:
        check_shape("features", features, f"{xyz.shape[0]}, C, {xyz.shape[1]}")
        rows = join_transposed(features)
    scales = []
    for grouper, mlp in zip(module.groupers, module.mlps, strict=True):
        stages = fused_stages(grouper, QueryAndGroup, mlp, features)
        if stages is None or centres is None:
            scales.append(pool_grouped(mlp, grouper(xyz, centres, features), takes_max))
            continue
        hits = first_in_balls(xyz, centres, grouper.radius, grouper.nsample)
        idx, offsets = filled_with_offsets(xyz, centres, hits)
        scales.append(pool(stages, offsets if grouper.use_xyz else None, rows, idx, takes_max))
    return join_transposed(*scales)


def fused_stages(
    grouper: nn.Module, kind: type, mlp: nn.Module, features: Tensor | None
) -> list[_mlp.Stage] | None:
    """The stages of `mlp`, if the grouper is a plain one of this kind with something to group."""
    if not is_plain(grouper, kind) or (features is None and not grouper.use_xyz):
        return None
    return _mlp.stages_of(mlp)


def pool(
    stages: Sequence[_mlp.Stage],
    offsets: Tensor | None,
    features: Tensor | None,
    idx: Tensor,
    takes_max: bool,
) -> Tensor:
    """Runs the stages on the groups `idx` (..., K), and pools over K."""
    found = run_grouped(stages, offsets, features, idx, pools=takes_max)
    return found if takes_max else found.mean(-2)


def pool_grouped(mlp: nn.Module, grouped: Tensor, takes_max: bool) -> Tensor:
    """(B, S, C) from a grouper's (B, C, S, K)."""
    stages = _mlp.stages_of(mlp)
    if stages is None:
        found: Tensor = mlp(grouped)
        return (found.max(3).values if takes_max else found.mean(3)).mT
    found = _mlp.run(stages, grouped.movedim(1, -1).contiguous(), pools=takes_max)
    return found if takes_max else found.mean(-2)


def propagate(
    mlp: nn.Module, coarse: Tensor, idx: Tensor, weight: Tensor, skipped: Tensor | None
) -> Tensor:
    """The MLP of the interpolated `coarse`, then `skipped`. All are (B, N, C), or all (N, C)."""
    stages = _mlp.stages_of(mlp)
    if stages is not None:
        return run_interpolated(stages, coarse, idx, weight, skipped)
    rows = interpolated_rows(coarse, idx, weight, skipped)
    found: Tensor = mlp(rows.mT.reshape(-1, rows.shape[-1], rows.shape[-2], 1))
    return found[..., 0].mT if rows.dim() == 3 else found[0, ..., 0].mT


def propagate_batch(
    mlp: nn.Module,
    unknown: Tensor,
    known: Tensor | None,
    skipped: Tensor | None,
    coarse: Tensor,
    least_sum: float = 0,
) -> Tensor:
    """`propagate` with channels first. Without `known`, each cloud has one coarse row.

    The sum of inverse distances that divides the weights is raised to `least_sum`.
    """
    check_shape("known_feats", coarse, "B, C, M")
    if known is None:
        rows = torch.arange(coarse.shape[2], device=coarse.device)
        idx = rows.expand(coarse.shape[0], unknown.shape[1])[..., None]
        weight = coarse.new_ones(idx.shape)
    else:
        check_shape("unknown", unknown, "B, N, 3")
        check_shape("known", known, "B, M, 3")
        idx, weight = three_weights(unknown, known, least_sum)
    if skipped is not None:
        check_shape("unknow_feats", skipped, f"{coarse.shape[0]}, C, {unknown.shape[1]}")
        skipped = join_transposed(skipped)
    return join_transposed(propagate(mlp, join_transposed(coarse), idx, weight, skipped))
