"""Set abstraction and feature propagation for clouds of one size. OpenPCDet's checkpoints load.

As in the original, the layers always have batch norms, whatever `bn` is.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

import pointops
from pointops.compat._shared import pointnet2_layers
from pointops.compat.pcdet.pointnet2 import _layers
from pointops.compat.pcdet.pointnet2.pointnet2_batch import pointnet2_utils

__all__ = ["PointnetFPModule", "PointnetSAModule", "PointnetSAModuleMSG"]


class PointnetSAModuleMSG(nn.Module):
    """With `use_xyz`, it adds 3 to the first width of each of the caller's `mlps`, in place."""

    def __init__(
        self,
        *,
        npoint: int | None,
        radii: Sequence[Any],
        nsamples: Sequence[Any],
        mlps: Sequence[list[int]],
        bn: bool = True,
        use_xyz: bool = True,
        pool_method: str = "max_pool",
    ) -> None:
        super().__init__()
        _layers.check_scales(radii=radii, nsamples=nsamples, mlps=mlps)
        self.npoint, self.pool_method = npoint, pool_method
        self.groupers, self.mlps = nn.ModuleList(), nn.ModuleList()
        for radius, nsample, widths in zip(radii, nsamples, mlps, strict=True):
            widths[0] += 3 if use_xyz else 0
            self.groupers.append(
                pointnet2_utils.GroupAll(use_xyz)
                if npoint is None
                else pointnet2_utils.QueryAndGroup(radius, nsample, use_xyz)
            )
            self.mlps.append(_layers.shared_mlp(widths))

    def forward(
        self, xyz: Tensor, features: Tensor | None = None, new_xyz: Tensor | None = None
    ) -> tuple[Tensor | None, Tensor]:
        """The centres (B, npoint, 3), sampled unless given, and their features (B, C, npoint)."""
        if new_xyz is None and self.npoint is not None:
            new_xyz = pointops.group(xyz, pointnet2_utils.farthest_point_sample(xyz, self.npoint))
        takes_max = _layers.takes_max(self.pool_method)
        return new_xyz, pointnet2_layers.abstract_batch(self, xyz, new_xyz, features, takes_max)


class PointnetSAModule(PointnetSAModuleMSG):
    """One scale. Without `npoint` it pools the whole cloud."""

    def __init__(
        self,
        *,
        mlp: list[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
        pool_method: str = "max_pool",
    ) -> None:
        super().__init__(
            npoint=npoint,
            radii=[radius],
            nsamples=[nsample],
            mlps=[mlp],
            use_xyz=use_xyz,
            pool_method=pool_method,
        )


class PointnetFPModule(nn.Module):
    def __init__(self, *, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = _layers.shared_mlp(mlp)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:
        """(B, mlp[-1], n), from the interpolated `known_feats` (B, C, m), then `unknow_feats`."""
        return pointnet2_layers.propagate_batch(
            self.mlp, unknown, known, unknow_feats, known_feats, least_sum=1e-8
        )
