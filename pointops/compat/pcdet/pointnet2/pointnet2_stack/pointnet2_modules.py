"""Set abstraction and feature propagation for stacked batches. OpenPCDet's checkpoints load."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pointops._publish import publish
from pointops.compat._shared.detection.checks import check_choice
from pointops.compat.pcdet.pointnet2 import _layers
from pointops.compat.pcdet.pointnet2.pointnet2_stack import pointnet2_utils
from pointops.compat.pcdet.pointnet2.pointnet2_stack._vector_pool_modules import (
    VectorPoolAggregationModule,
    VectorPoolAggregationModuleMSG,
    VectorPoolLocalInterpolateModule,
)

__all__ = [
    "StackPointnetFPModule",
    "StackSAModuleMSG",
    "VectorPoolAggregationModule",
    "VectorPoolAggregationModuleMSG",
    "VectorPoolLocalInterpolateModule",
    "build_local_aggregation_module",
]


def build_local_aggregation_module(input_channels: int, config: Any) -> tuple[nn.Module, int]:
    """The module that `config["NAME"]` asks for, and its number of output channels."""
    name = config.get("NAME", "StackSAModuleMSG")
    check_choice("NAME", name, "StackSAModuleMSG", "VectorPoolAggregationModuleMSG")
    if name == "VectorPoolAggregationModuleMSG":
        return VectorPoolAggregationModuleMSG(input_channels, config), config["MSG_POST_MLPS"][-1]
    mlps = config["MLPS"]
    mlps[:] = [[input_channels, *widths] for widths in mlps]  # In place, as callers may expect.
    module = StackSAModuleMSG(radii=config["POOL_RADIUS"], nsamples=config["NSAMPLE"], mlps=mlps)
    return module, sum(widths[-1] for widths in mlps)


class StackSAModuleMSG(nn.Module):
    """With `use_xyz`, it adds 3 to the first width of each of the caller's `mlps`, in place."""

    def __init__(
        self,
        *,
        radii: Sequence[float],
        nsamples: Sequence[int],
        mlps: Sequence[list[int]],
        use_xyz: bool = True,
        pool_method: str = "max_pool",
    ) -> None:
        super().__init__()
        _layers.check_scales(radii=radii, nsamples=nsamples, mlps=mlps)
        self.pool_method = pool_method
        self.groupers, self.mlps = nn.ModuleList(), nn.ModuleList()
        for radius, nsample, widths in zip(radii, nsamples, mlps, strict=True):
            widths[0] += 3 if use_xyz else 0
            self.groupers.append(pointnet2_utils.QueryAndGroup(radius, nsample, use_xyz))
            self.mlps.append(_layers.shared_mlp(widths))
        self.init_weights()

    def init_weights(self) -> None:
        _layers.kaiming_init(self)

    def forward(
        self,
        xyz: Tensor,
        xyz_batch_cnt: Tensor,
        new_xyz: Tensor,
        new_xyz_batch_cnt: Tensor,
        features: Tensor | None = None,
        empty_voxel_set_zeros: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """`new_xyz`, and (M, the sum of the last widths). The last argument has no effect."""
        scales = []
        for grouper, mlp in zip(self.groupers, self.mlps, strict=True):
            grouped, _ = grouper(xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt, features)
            pooled = _layers.pool_neighbors(mlp(grouped.transpose(0, 1)[None]), self.pool_method)
            scales.append(pooled[0].T)
        return new_xyz, torch.cat(scales, 1)


class StackPointnetFPModule(nn.Module):
    def __init__(self, *, mlp: Sequence[int]) -> None:
        super().__init__()
        self.mlp = _layers.shared_mlp(mlp)

    def forward(
        self,
        unknown: Tensor,
        unknown_batch_cnt: Tensor,
        known: Tensor,
        known_batch_cnt: Tensor,
        unknown_feats: Tensor | None = None,
        known_feats: Tensor | None = None,
    ) -> Tensor:
        """(N, mlp[-1]), from the interpolated `known_feats` (M, C), then `unknown_feats`."""
        if known_feats is None:
            raise TypeError("known_feats must be a tensor, got None")
        dist, idx = pointnet2_utils.three_nn(unknown, unknown_batch_cnt, known, known_batch_cnt)
        weight = _layers.inverse_distance_weights(dist)
        rows = pointnet2_utils.three_interpolate(known_feats, idx, weight)
        if unknown_feats is not None:
            rows = torch.cat([rows, unknown_feats], 1)
        return _layers.on_rows(self.mlp, rows)


publish(__name__)
