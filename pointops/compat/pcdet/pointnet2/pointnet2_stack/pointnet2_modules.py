"""Set abstraction and feature propagation for stacked batches. OpenPCDet's checkpoints load."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pointops._publish import publish
from pointops.compat._shared import pointnet2_layers
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection import stacked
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
        clouds = xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt
        takes_max = _layers.takes_max(self.pool_method)
        if features is not None:
            check_shape("features", features, f"{len(xyz)}, C")
        scales = []
        grouper: Any
        for grouper, mlp in zip(self.groupers, self.mlps, strict=True):
            stages = pointnet2_layers.fused_stages(
                grouper, pointnet2_utils.QueryAndGroup, mlp, features
            )
            if stages is None:
                grouped = grouper(*clouds, features)[0].transpose(0, 1)[None]
                scales.append(pointnet2_layers.pool_grouped(mlp, grouped, takes_max)[0])
                continue
            rows, _ = stacked.ball_rows(grouper.radius, grouper.nsample, *clouds)
            offsets = stacked.ball_offsets(xyz, new_xyz, rows) if grouper.use_xyz else None
            scales.append(pointnet2_layers.pool(stages, offsets, features, rows, takes_max))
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
        check_shape("known_feats", known_feats, "M, C")
        return pointnet2_layers.propagate(self.mlp, known_feats, idx, weight, unknown_feats)


publish(__name__)
