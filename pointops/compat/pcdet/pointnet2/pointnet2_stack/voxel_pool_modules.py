"""The RoI pooling layer of Voxel R-CNN (Deng et al., 2021). OpenPCDet's checkpoints load."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import pointops
from pointops._ops.norm.modules import normalize
from pointops.compat.pcdet.pointnet2 import _layers
from pointops.compat.pcdet.pointnet2.pointnet2_stack import voxel_query_utils
from pointops.nn._fusion import is_plain, is_plain_norm, is_plain_relu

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
        takes_max = _layers.takes_max(self.pool_method)
        scales = []
        for grouper, mlp_in, mlp_pos, mlp_out in zip(
            self.groupers, self.mlps_in, self.mlps_pos, self.mlps_out, strict=True
        ):
            if _can_fuse(grouper, mlp_in, mlp_pos, mlp_out):
                voxel_query_utils.check_counts(xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt)
                idx, local_xyz = _neighbors(grouper, xyz, voxel2point_indices, new_xyz, coords)
                grouped = pointops.group(_on_rows(mlp_in, features), idx)
                slots = _on_rows(mlp_pos, local_xyz, relu=True, residual=grouped)
                pooled = slots.max(1).values if takes_max else slots.mean(1)
                scales.append(_on_rows(mlp_out, pooled, relu=True))
                continue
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


def _can_fuse(grouper: nn.Module, *mlps: Any) -> bool:
    """Whether all the modules are as they were built, with no hook, so that none need be called."""
    return (
        is_plain(grouper, voxel_query_utils.VoxelQueryAndGrouping)
        and all(is_plain(mlp, nn.Sequential) for mlp in mlps)
        and [len(mlp) for mlp in mlps] == [2, 2, 3]
        and all(_is_pointwise(conv) and is_plain_norm(norm) for conv, norm, *_ in mlps)
        and is_plain_relu(mlps[-1][-1])
    )


def _is_pointwise(conv: Any) -> bool:
    return (
        (is_plain(conv, nn.Conv1d) or is_plain(conv, nn.Conv2d))
        and {*conv.kernel_size, *conv.stride, conv.groups} == {1}
        and set(conv.padding) == {0}
    )


def _neighbors(
    grouper: Any, xyz: Tensor, grid: pointops.VoxelGrid | Tensor, new_xyz: Tensor, coords: Tensor
) -> tuple[Tensor, Tensor]:
    """`idx` (M, K), and the points' offsets (M, K, 3). A query with no hit has -1 and zeros."""
    options = {"max_range": grouper.max_range, "radius": grouper.radius, "nsample": grouper.nsample}
    idx, _ = pointops.voxel_query(xyz, grid, new_xyz, coords, **options)
    return idx, torch.where(idx[..., None] < 0, 0, pointops.group(xyz, idx) - new_xyz[:, None])


def _on_rows(mlp: Any, rows: Tensor, relu: bool = False, residual: Tensor | None = None) -> Tensor:
    """A convolution and its norm on (..., C). With channels first, cuDNN's norm is far slower."""
    conv, norm, *_ = mlp
    return normalize(
        norm, functional.linear(rows, conv.weight.flatten(1), conv.bias), relu, residual
    )
