"""The interfaces of ChamferDistancePytorch, and of PoinTr's `extensions.chamfer_dist`."""

import torch
from torch import Tensor, nn

from pointops import chamfer_distance, chamfer_neighbors, nearest_neighbor
from pointops.compat._shared.checks import check_shape

__all__ = [
    "ChamferDistanceL1",
    "ChamferDistanceL1_PM",
    "ChamferDistanceL2",
    "ChamferDistanceL2_split",
    "ChamferFunction",
    "chamfer_2DDist",
    "chamfer_3DDist",
    "chamfer_4DDist",
    "chamfer_5DDist",
    "chamfer_6DDist",
    "fscore",
]


class _ChamferDist(nn.Module):
    _dims: int

    def forward(self, input1: Tensor, input2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Squared distances both ways, (B, N) and (B, M), then their int32 indices."""
        for name, cloud in (("input1", input1), ("input2", input2)):
            if isinstance(cloud, Tensor) and (cloud.dim() != 3 or cloud.shape[2] != self._dims):
                swapped = cloud.dim() == 3 and cloud.shape[1] == self._dims
                hint = f"; pass {name}.transpose(1, 2)" if swapped else ""
                raise ValueError(
                    f"{name} must have shape (B, N, {self._dims}), got {tuple(cloud.shape)}{hint}"
                )
        dist1, dist2, idx1, idx2 = chamfer_neighbors(input1, input2)
        return dist1, dist2, idx1.int(), idx2.int()


class chamfer_2DDist(_ChamferDist):
    _dims = 2


class chamfer_3DDist(_ChamferDist):
    _dims = 3


class chamfer_4DDist(_ChamferDist):
    _dims = 4


class chamfer_5DDist(_ChamferDist):
    _dims = 5


class chamfer_6DDist(_ChamferDist):
    _dims = 6


def fscore(dist1: Tensor, dist2: Tensor, threshold: float = 0.001) -> tuple[Tensor, Tensor, Tensor]:
    """F-score, precision and recall, each (B,). `threshold` applies to the squared distances."""
    precision = (dist1 < threshold).float().mean(dim=1)
    recall = (dist2 < threshold).float().mean(dim=1)
    return torch.nan_to_num(2 * precision * recall / (precision + recall)), precision, recall


class ChamferFunction:
    @staticmethod
    def apply(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor]:
        """Squared distances both ways, (B, N) and (B, M)."""
        return chamfer_neighbors(xyz1, xyz2)[:2]


class _ChamferLoss(nn.Module):
    """With `ignore_zeros`, a batch of one pair loses the points whose coordinates sum to 0."""

    def __init__(self, ignore_zeros: bool = False) -> None:
        super().__init__()
        self.ignore_zeros = ignore_zeros

    def _clouds(self, xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor]:
        check_shape("xyz1", xyz1, "B, N, 3")
        check_shape("xyz2", xyz2, "B, M, 3")
        if self.ignore_zeros and len(xyz1) == len(xyz2) == 1:
            return xyz1[:, xyz1[0].sum(1) != 0], xyz2[:, xyz2[0].sum(1) != 0]
        return xyz1, xyz2


class ChamferDistanceL2(_ChamferLoss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> Tensor:
        """The sum of the two directions' mean squared distances."""
        return chamfer_distance(*self._clouds(xyz1, xyz2))


class ChamferDistanceL2_split(_ChamferLoss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor]:
        """Each direction's mean squared distance."""
        dist1, dist2 = ChamferFunction.apply(*self._clouds(xyz1, xyz2))
        return dist1.mean(), dist2.mean()


class ChamferDistanceL1(_ChamferLoss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> Tensor:
        """The average of the two directions' mean unsquared distances."""
        return chamfer_distance(*self._clouds(xyz1, xyz2), squared=False) / 2


class ChamferDistanceL1_PM(_ChamferLoss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> Tensor:
        """The mean unsquared distance from `xyz1` to `xyz2`."""
        dist = nearest_neighbor(*self._clouds(xyz1, xyz2)).dist
        # The mask stops the square root's infinite slope at 0 from reaching the points.
        return dist.masked_fill(dist == 0, 0).sqrt().mean()
