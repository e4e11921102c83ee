"""The RoI pooling layer of Voxel R-CNN (Deng et al., 2021). OpenPCDet's checkpoints load."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import pointops
from pointops.compat.pcdet.pointnet2 import _layers
from pointops.compat.pcdet.pointnet2.pointnet2_stack import voxel_query_utils

__all__ = ["NeighborVoxelSAModuleMSG"]


class NeighborVoxelSAModuleMSG(nn.Module):
    """Each of `mlps` is three widths: in, hidden and out. `use_xyz` has no effect."""

    def __init__(
        self,
        *,
        query_ranges: Sequence[Sequence[int]],
        radii: Sequence[float],
        nsamples: Sequence[int],
        mlps: Sequence[Sequence[int]],
        use_xyz: bool = True,
        pool_method: str = "max_pool",
    ) -> None:
        super().__init__()
        _layers.check_scales(query_ranges=query_ranges, nsamples=nsamples, mlps=mlps)
        self.pool_method = pool_method
        self.groupers, self.mlps_in = nn.ModuleList(), nn.ModuleList()
        self.mlps_pos, self.mlps_out = nn.ModuleList(), nn.ModuleList()
        for k, (before, hidden, after, *_) in enumerate(mlps):
            self.groupers.append(
                voxel_query_utils.VoxelQueryAndGrouping(query_ranges[k], radii[k], nsamples[k])
            )
            self.mlps_in.append(nn.Sequential(*_layers.conv_norm(before, hidden, dims=1)))
            self.mlps_pos.append(nn.Sequential(*_layers.conv_norm(3, hidden, dims=2)))
            self.mlps_out.append(_layers.shared_mlp([hidden, after], dims=1))
        self.init_weights()

    def init_weights(self) -> None:
        _layers.kaiming_init(self)

    def forward(
        self,
        xyz: Tensor,
        xyz_batch_cnt: Tensor,
        new_xyz: Tensor,
        new_xyz_batch_cnt: Tensor,
        new_coords: Tensor,
        features: Tensor,
        voxel2point_indices: pointops.VoxelGrid | Tensor,
    ) -> Tensor:
        """(M, the sum of the last widths). Here `new_coords` (M, 4) is `[batch, x, y, z]`."""
        coords = torch.cat([new_coords[:, :1], new_coords[:, 1:].flip(1)], 1)
        scales = []
        for grouper, mlp_in, mlp_pos, mlp_out in zip(
            self.groupers, self.mlps_in, self.mlps_pos, self.mlps_out, strict=True
        ):
            hidden = mlp_in(features.T[None])[0].T
            grouped, grouped_xyz, empty = grouper(
                coords, xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt, hidden, voxel2point_indices
            )
            grouped, local_xyz = (
                values.masked_fill(empty[:, None, None], 0).transpose(0, 1)[None]
                for values in (grouped, grouped_xyz - new_xyz[:, :, None])
            )
            pooled = _layers.pool_neighbors((grouped + mlp_pos(local_xyz)).relu(), self.pool_method)
            scales.append(mlp_out(pooled)[0].T)
        return torch.cat(scales, 1)
