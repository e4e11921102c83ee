"""The interface of ChamferDistancePytorch."""

import torch
from torch import Tensor, nn

from pointops import chamfer_neighbors

__all__ = [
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
