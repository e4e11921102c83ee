"""One training step of the example's PointNet++, beside the same network in plain PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import pointops
from benchmarks.data import Data
from benchmarks.measure import Call, Case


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


def step_case(batch: int, points: int, device: str) -> Case:
    from examples.pointnet2 import Segmenter, made_up_scenes, train_step  # Needs Matplotlib.

    def step_with(ops: object) -> Call:
        torch.manual_seed(0)
        model = Segmenter(ops, neighbors=32, width=64).to(device)
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        scenes = (part.to(device) for part in made_up_scenes(batch, points))
        return partial(train_step, model, optimizer, *scenes)

    return Case(step_with(pointops), {"PyTorch": step_with(PlainOps)}, wall=True)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    sizes = [(16, 4096), (8, 16384)] if device == "cuda" else [(2, 4096)]
    for batch, points in sizes:
        name = f"PointNet++ training step, {batch} x {points}, wall"
        yield name, partial(step_case, batch, points, device)
