"""The interface of MSN's `emd_module` and of the compiled `emd` under it.

Its auction stops early and is not one-to-one, so its cost may lie below the optimum.
"""

import torch
from torch import Tensor

from pointops._ops._shared.clouds import widened
from pointops._ops.emd.msn import msn_assignment
from pointops._ops.grouping import group

__all__ = ["backward", "emdFunction", "emdModule", "forward"]


class emdFunction:
    @staticmethod
    def apply(xyz1: Tensor, xyz2: Tensor, eps: float, iters: int) -> tuple[Tensor, Tensor]:
        """Matches two batches (B, N, 3).

        Args:
            eps: The least raise of a price. Larger is quicker and less accurate.
            iters: The iterations. Training uses 0.005 and 50, and testing 0.002 and 10000.

        Returns:
            The squared distance of each point of `xyz1` to its match, and that match as int32,
            both (B, N). `xyz2` gets a gradient of zeros.
        """
        xyz1, xyz2 = widened(xyz1, xyz2)
        assignment = msn_assignment(xyz1, xyz2, eps, iters)
        dist = (xyz1 - group(xyz2.detach(), assignment)).square().sum(2)
        # Gives xyz2 its zeros, and a pair NaN if a point of xyz2 is not finite.
        return dist + (xyz2 * 0).sum((1, 2))[:, None], assignment.int()


class emdModule(torch.nn.Module):
    def forward(
        self, input1: Tensor, input2: Tensor, eps: float, iters: int
    ) -> tuple[Tensor, Tensor]:
        """As `emdFunction.apply`."""
        return emdFunction.apply(input1, input2, eps, iters)


@torch.no_grad()
def forward(xyz1: Tensor, xyz2: Tensor, dist: Tensor, assignment: Tensor, *others: object) -> int:
    """Fills `dist` and `assignment`. `others` are the original's work arrays, `eps` and `iters`."""
    *_, eps, iters = others
    found = emdFunction.apply(xyz1, xyz2, eps, iters)  # type: ignore[arg-type]
    dist.copy_(found[0])
    assignment.copy_(found[1])
    return 1


@torch.no_grad()
def backward(xyz1: Tensor, xyz2: Tensor, gradxyz: Tensor, graddist: Tensor, idx: Tensor) -> int:
    """Adds the gradient of `xyz1` to `gradxyz`."""
    gradxyz += 2 * graddist[..., None] * (xyz1 - group(xyz2, idx))
    return 1
