"""The interfaces of ChamferDistancePytorch, and of PoinTr's `extensions.chamfer_dist`."""

from collections.abc import Callable
from functools import partial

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
    """With `ignore_zeros`, each pair is scored without its points at the origin."""

    def __init__(self, ignore_zeros: bool = False) -> None:
        super().__init__()
        self.ignore_zeros = ignore_zeros

    def _mean(self, loss: Callable[[Tensor, Tensor], Tensor], xyz1: Tensor, xyz2: Tensor) -> Tensor:
        check_shape("xyz1", xyz1, "B, N, 3")
        check_shape("xyz2", xyz2, f"{len(xyz1)}, M, 3")
        if not self.ignore_zeros or len(xyz1) == 0:
            return loss(xyz1, xyz2)
        pairs = zip(xyz1, xyz2, strict=True)
        return torch.stack([loss(x[x.any(1)], y[y.any(1)]) for x, y in pairs]).mean(0)


class ChamferDistanceL2(_ChamferLoss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> Tensor:
        """The sum of the two directions' mean squared distances."""
        return self._mean(chamfer_distance, xyz1, xyz2)


class ChamferDistanceL2_split(_ChamferLoss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor]:
        """Each direction's mean squared distance."""
        means = self._mean(_each_way, xyz1, xyz2)
        return means[0], means[1]


class ChamferDistanceL1(_ChamferLoss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> Tensor:
        """The average of the two directions' mean unsquared distances."""
        return self._mean(partial(chamfer_distance, squared=False), xyz1, xyz2) / 2


class ChamferDistanceL1_PM(_ChamferLoss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> Tensor:
        """The mean unsquared distance from `xyz1` to `xyz2`."""
        return self._mean(_one_way, xyz1, xyz2)


def _each_way(x: Tensor, y: Tensor) -> Tensor:
    return torch.stack([dist.mean() for dist in ChamferFunction.apply(x, y)])


def _one_way(x: Tensor, y: Tensor) -> Tensor:
    dist = nearest_neighbor(x, y).dist
    # The mask stops the square root's infinite slope at 0 from reaching the points.
    return dist.masked_fill(dist == 0, 0).sqrt().mean()
