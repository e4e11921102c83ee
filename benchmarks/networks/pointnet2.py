"""PointNet++'s multi-scale segmenter (Qi et al., 2017) without its head, for six channels."""

import torch
from torch import Tensor, nn

from pointops.compat.pointnet2 import pointnet2_utils as ops
from pointops.compat.pointnet2.pointnet2_modules import PointnetFPModule, PointnetSAModuleMSG


class PlainAbstraction(PointnetSAModuleMSG):
    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        assert self.npoint is not None
        picks = ops.furthest_point_sample(xyz, self.npoint)
        centres = xyz.take_along_dim(picks.long()[..., None], 1)
        scales = zip(self.groupers, self.mlps, strict=True)
        pooled = [mlp(grouper(xyz, centres, features)).max(3).values for grouper, mlp in scales]
        return centres, torch.cat(pooled, 1)


class PlainPropagation(PointnetFPModule):
    def forward(self, xyz: Tensor, coarse_xyz: Tensor, skipped: Tensor, coarse: Tensor) -> Tensor:
        dist, idx = ops.three_nn(xyz, coarse_xyz)
        weight = nn.functional.normalize(1 / (dist + 1e-8), p=1, dim=2)
        rows = torch.cat([ops.three_interpolate(coarse, idx, weight), skipped], 1)
        return self.mlp(rows[..., None])[..., 0]


class PointNet2(nn.Module):
    """On the adapter's fused modules, or on PyTorch's layers. Both search and group alike."""

    def __init__(self, fused: bool) -> None:
        super().__init__()
        down = PointnetSAModuleMSG if fused else PlainAbstraction
        up = PointnetFPModule if fused else PlainPropagation
        levels = [
            (1024, 0.05, [[6, 16, 16, 32], [6, 32, 32, 64]]),
            (256, 0.1, [[96, 64, 64, 128], [96, 64, 96, 128]]),
            (64, 0.2, [[256, 128, 196, 256], [256, 128, 196, 256]]),
            (16, 0.4, [[512, 256, 256, 512], [512, 256, 384, 512]]),
        ]
        self.down = nn.ModuleList(
            down(count, [radius, 2 * radius], [16, 32], widths) for count, radius, widths in levels
        )
        ups = [1536, 512, 512], [768, 512, 512], [608, 256, 256], [262, 128, 128]
        self.up = nn.ModuleList(map(up, ups))

    def forward(self, xyz: Tensor) -> Tensor:
        features = torch.cat([xyz, xyz.sin()], 2).mT.contiguous()
        finer = []
        for layer in self.down:
            finer.append((xyz, features))
            xyz, features = layer(xyz, features)
        for layer, (fine, skipped) in zip(self.up, reversed(finer), strict=True):
            xyz, features = fine, layer(fine, xyz, skipped, features)
        return features
