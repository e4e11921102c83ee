"""`pcdet.ops.ingroup_inds.ingroup_inds_op`, in plain PyTorch."""

import torch
from torch import Tensor

from pointops.compat._shared.detection.checks import check_integers

__all__ = ["IngroupIndicesFunction", "ingroup_inds"]


def ingroup_inds(group_inds: Tensor) -> Tensor:
    """For each of `group_inds` (N,), how many earlier entries are equal to it."""
    check_integers("group_inds", group_inds, "N")
    groups, order = group_inds.sort(stable=True)
    ranks = torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
    return torch.empty_like(groups).scatter_(0, order, ranks.to(groups.dtype))


class IngroupIndicesFunction:
    apply = staticmethod(ingroup_inds)
