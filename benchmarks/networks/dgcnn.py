"""DGCNN's classifier (Wang et al., 2019) without its head, and with ReLUs that do not leak."""

from itertools import pairwise

import torch
from torch import Tensor, nn

import pointops

WIDTHS, SUMMARY, NEIGHBORS = (3, 64, 64, 128, 256), 1024, 20


class Dgcnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(pointops.nn.EdgeConv(a, [b]) for a, b in pairwise(WIDTHS))
        self.last = nn.Sequential(
            nn.Linear(sum(WIDTHS[1:]), SUMMARY, bias=False),
            pointops.nn.BatchNorm(SUMMARY, relu=True),
        )

    def forward(self, xyz: Tensor) -> Tensor:
        levels = [xyz]
        for layer in self.layers:
            x = levels[-1]
            levels.append(layer(x, pointops.knn(x.detach(), x.detach(), NEIGHBORS).idx))
        y = self.last(torch.cat(levels[1:], 2))
        return torch.cat([y.max(1).values, y.mean(1)], 1)


class PlainDgcnn(nn.Module):
    """As it is usually written, in PyTorch alone and with channels first."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(self.stage(2 * a, b) for a, b in pairwise(WIDTHS))
        self.last = self.stage(sum(WIDTHS[1:]), SUMMARY)

    @staticmethod
    def stage(ins: int, outs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(ins, outs, 1, bias=False), nn.BatchNorm2d(outs), nn.ReLU())

    @staticmethod
    def edges(x: Tensor) -> Tensor:
        """(B, 2 C, N, K) from (B, C, N)."""
        rows = x.mT.contiguous()
        with torch.no_grad():
            closeness = torch.baddbmm(x.square().sum(1, keepdim=True), rows, x, beta=-1, alpha=2)
            idx = closeness.topk(NEIGHBORS).indices
        others = rows[torch.arange(len(x), device=x.device)[:, None, None], idx]
        own = rows[:, :, None].expand_as(others)
        return torch.cat([own, others - own], 3).movedim(3, 1).contiguous()

    def forward(self, xyz: Tensor) -> Tensor:
        levels = [xyz.mT]
        for layer in self.layers:
            levels.append(layer(self.edges(levels[-1])).max(3).values)
        y = self.last(torch.cat(levels[1:], 1)[..., None])[..., 0]
        return torch.cat([y.max(2).values, y.mean(2)], 1)
