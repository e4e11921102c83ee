"""The example's PointNet++ as it is written without `pointops.nn`, and without pointops at all."""

from typing import Any

import torch
from torch import Tensor, nn


class PlainOps:
    """What the network needs of pointops, as it is usually written without an extension."""

    @staticmethod
    def farthest_points(x: Tensor, count: int) -> Tensor:
        nearest = x.new_full(x.shape[:2], torch.inf)
        picks = [x.new_zeros((len(x), 1), dtype=torch.int64)]
        for _ in range(count - 1):
            last = x.gather(1, picks[-1][..., None].expand(-1, -1, x.shape[2]))
            nearest = torch.minimum(nearest, (x - last).square().sum(2))
            picks.append(nearest.argmax(1, keepdim=True))
        return torch.cat(picks, 1)

    @staticmethod
    def knn(x: Tensor, y: Tensor, k: int) -> tuple[Tensor, Tensor]:
        dist, idx = torch.cdist(x, y).topk(k, largest=False)
        return dist.square(), idx

    @staticmethod
    def radius_neighbors(x: Tensor, y: Tensor, radius: float, most: int) -> tuple[Tensor, ...]:
        dist, idx = PlainOps.knn(x, y, most)
        inside = dist < radius * radius
        return dist * inside, torch.where(inside, idx, -1), inside.sum(2)

    @staticmethod
    def group(features: Tensor, idx: Tensor) -> Tensor:
        rows = idx.flatten(1)[..., None].expand(-1, -1, features.shape[2])
        return features.gather(1, rows).unflatten(1, idx.shape[1:])

    @staticmethod
    def inverse_distance_weights(dist: Tensor, idx: Tensor, power: float) -> Tensor:
        return torch.nn.functional.normalize((dist + 1e-8) ** (-power / 2), p=1, dim=-1)

    @staticmethod
    def interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
        return (PlainOps.group(features, idx) * weight[..., None]).sum(-2)


class SharedMlp(nn.Sequential):
    """The same two layers for every row of (..., C)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        for width in (inputs, outputs):
            self.extend([nn.Linear(width, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()])

    def forward(self, rows: Tensor) -> Tensor:
        return super().forward(rows.flatten(0, -2)).unflatten(0, rows.shape[:-1])


class SetAbstraction(nn.Module):
    """Keeps a quarter of the points, and gives each a summary of its neighbourhood."""

    def __init__(self, ops: Any, radius: float, neighbors: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.ops, self.radius, self.neighbors = ops, radius, neighbors
        self.mlp = SharedMlp(3 + inputs, outputs)

    def forward(self, xyz: Tensor, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        ops = self.ops
        centres = ops.group(xyz, ops.farthest_points(xyz, xyz.shape[1] // 4))
        _, idx, _ = ops.radius_neighbors(centres, xyz, self.radius, self.neighbors)
        idx = torch.where(idx < 0, idx[..., :1], idx)  # A repeat changes no maximum.
        rows = (ops.group(xyz, idx) - centres[:, :, None]) / self.radius
        if features is not None:
            rows = torch.cat([rows, ops.group(features, idx)], -1)
        return centres, self.mlp(rows).max(2).values


class FeaturePropagation(nn.Module):
    """Carries features back to a finer level, from each point's three nearest coarse points."""

    def __init__(self, ops: Any, inputs: int, outputs: int) -> None:
        super().__init__()
        self.ops = ops
        self.mlp = SharedMlp(inputs, outputs)

    def forward(self, xyz: Tensor, coarse_xyz: Tensor, coarse: Tensor, *skipped: Tensor) -> Tensor:
        dist, idx = self.ops.knn(xyz, coarse_xyz, 3)
        weight = self.ops.inverse_distance_weights(dist, idx, power=2)
        return self.mlp(torch.cat([self.ops.interpolate(coarse, idx, weight), *skipped], -1))


class PlainSegmenter(nn.Module):
    """From points (B, N, 3) to class scores (B, N, 4). `ops` is pointops, or `PlainOps`."""

    def __init__(self, ops: Any, neighbors: int, width: int) -> None:
        super().__init__()
        self.down1 = SetAbstraction(ops, 0.5, neighbors, 0, width)
        self.down2 = SetAbstraction(ops, 1.0, neighbors, width, 2 * width)
        self.up2 = FeaturePropagation(ops, 3 * width, 2 * width)
        self.up1 = FeaturePropagation(ops, 2 * width, width)
        self.head = nn.Linear(width, 4)

    def forward(self, xyz: Tensor) -> Tensor:
        xyz1, features1 = self.down1(xyz)
        xyz2, features2 = self.down2(xyz1, features1)
        features1 = self.up2(xyz1, xyz2, features2, features1)
        return self.head(self.up1(xyz, xyz1, features1))
