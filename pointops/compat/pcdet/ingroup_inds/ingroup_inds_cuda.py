"""The compiled module under `ingroup_inds_op`."""

from torch import Tensor

from pointops.compat._shared.buffers import fill
from pointops.compat.pcdet.ingroup_inds.ingroup_inds_op import ingroup_inds

__all__ = ["forward"]


def forward(group_inds: Tensor, out_inds: Tensor) -> None:
    fill("out_inds", out_inds, ingroup_inds(group_inds))
