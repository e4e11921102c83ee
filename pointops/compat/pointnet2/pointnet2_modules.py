"""The layers of pointnet2_ops.pointnet2_modules, with the same keys in their checkpoints."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

import pointops
from pointops.compat._shared import pointnet2_layers
from pointops.compat.pointnet2.pointnet2_utils import (
    GroupAll,
    QueryAndGroup,
    furthest_point_sample,
)

__all__ = ["PointnetFPModule", "PointnetSAModule", "PointnetSAModuleMSG", "build_shared_mlp"]


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    """1 x 1 convolutions between the widths `mlp_spec`, each with batch norm and a ReLU."""
    mlp = nn.Sequential()
    for inputs, outputs in pairwise(mlp_spec):
        mlp.append(nn.Conv2d(inputs, outputs, 1, bias=not bn))
        if bn:
            mlp.append(nn.BatchNorm2d(outputs))
        mlp.append(nn.ReLU(inplace=True))
    return mlp


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction at several scales. With `npoint=None` the whole cloud is one group.

    With `use_xyz`, 3 is added to each of the caller's `mlps[i][0]` in place. A model that reuses
    such a list has the wider layers in its checkpoints.
    """

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[float | None],
        nsamples: Sequence[int | None],
        mlps: Sequence[list[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        if not len(radii) == len(nsamples) == len(mlps):
            raise ValueError(
                "radii, nsamples and mlps must have one length, "
                f"got {len(radii)}, {len(nsamples)} and {len(mlps)}"
            )
        self.npoint = npoint
        self.groupers, self.mlps = nn.ModuleList(), nn.ModuleList()
        for radius, nsample, widths in zip(radii, nsamples, mlps, strict=True):
            if npoint is None:
                self.groupers.append(GroupAll(use_xyz))
            elif radius is None or nsample is None:
                raise ValueError("radius and nsample must be given when npoint is")
            else:
                self.groupers.append(QueryAndGroup(radius, nsample, use_xyz))
            if use_xyz:
                widths[0] += 3
            self.mlps.append(build_shared_mlp(widths, bn))

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """The centres (B, npoint, 3) of `xyz` (B, N, 3), and their features (B, C, npoint)."""
        centres = None
        if self.npoint is not None:
            centres = pointops.group(xyz, furthest_point_sample(xyz, self.npoint))
        return centres, pointnet2_layers.abstract_batch(self, xyz, centres, features)


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction at one scale."""

    def __init__(
        self,
        mlp: list[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation, from the points `known` to the points `unknown`."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:
        """(B, mlp[-1], N). With `known=None`, `known_feats` (B, C, 1) goes to every point."""
        return pointnet2_layers.propagate_batch(self.mlp, unknown, known, unknow_feats, known_feats)
