"""An encoder after Point Transformer (Zhao et al., 2021), with one block at each of four levels.

It has only PyTorch's layers, and is timed with and without `accelerate`. Both search and group with
pointops.
"""

from itertools import pairwise

from torch import Tensor, nn

import pointops

WIDTHS, NEIGHBORS = (32, 64, 128, 256), (8, 16, 16, 16)
SHARING = 8  # Channels that share one attention weight.


class EdgeNorm(nn.BatchNorm1d):
    """Takes (B, N, K, C), and normalises it as (B N, C, K), which is what Pointcept's models do."""

    def forward(self, input: Tensor) -> Tensor:
        normalized = super().forward(input.flatten(0, 1).mT.contiguous())
        return normalized.mT.contiguous().view_as(input)


class PointNorm(nn.BatchNorm1d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, 1)).view_as(input)


def stage(ins: int, outs: int, norm: type[nn.BatchNorm1d]) -> nn.Sequential:
    return nn.Sequential(nn.Linear(ins, outs, bias=False), norm(outs), nn.ReLU())


class Block(nn.Module):
    """Vector attention over each point's nearest neighbours, with a residual."""

    def __init__(self, width: int, neighbors: int) -> None:
        super().__init__()
        self.neighbors, shared = neighbors, width // SHARING
        self.first = nn.Sequential(*stage(width, width, PointNorm), nn.Linear(width, 3 * width))
        self.position = nn.Sequential(*stage(3, 3, EdgeNorm), nn.Linear(3, width))
        self.attention = nn.Sequential(
            EdgeNorm(width), nn.ReLU(), *stage(width, shared, EdgeNorm), nn.Linear(shared, shared)
        )
        self.last = nn.Sequential(PointNorm(width), nn.ReLU(), *stage(width, width, PointNorm)[:2])

    def forward(self, xyz: Tensor, x: Tensor) -> Tensor:
        idx = pointops.knn(xyz, xyz, self.neighbors).idx
        query, key, value = self.first(x).chunk(3, 2)
        position = self.position(pointops.group(xyz, idx) - xyz[:, :, None])
        weight = self.attention(pointops.group(key, idx) - query[:, :, None] + position).softmax(2)
        values = (pointops.group(value, idx) + position).unflatten(3, (SHARING, -1))
        return (x + self.last((values * weight[:, :, :, None]).sum(2).flatten(2))).relu()


class PointTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = stage(3, WIDTHS[0], PointNorm)
        self.blocks = nn.ModuleList(map(Block, WIDTHS, NEIGHBORS))
        self.down = nn.ModuleList(stage(a, b, EdgeNorm) for a, b in pairwise(WIDTHS))

    def forward(self, xyz: Tensor) -> Tensor:
        x = self.blocks[0](xyz, self.stem(xyz))
        for down, block in zip(self.down, self.blocks[1:], strict=True):
            centres = pointops.group(xyz, pointops.farthest_points(xyz, xyz.shape[1] // 4))
            idx = pointops.knn(centres, xyz, block.neighbors).idx
            xyz, x = centres, block(centres, down(pointops.group(x, idx)).max(2).values)
        return x
