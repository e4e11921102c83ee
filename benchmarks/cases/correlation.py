"""Correlation cases, beside a volume and `grid_sample` on each level."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

import pointops
from benchmarks.data import Data, as_tensor
from benchmarks.measure import Case, plain_and_compiled, with_backward

LOOKUPS_IN_TRAINING = 12


class Setting(NamedTuple):
    pairs: int
    height: int
    width: int
    channels: int
    radius: int
    dtype: torch.dtype
    scattered: bool = False

    def inputs(self, device: str) -> tuple[Tensor, Tensor, Tensor]:
        """Random maps, and coordinates that move smoothly or lie anywhere."""
        rng = np.random.default_rng(0)
        image = (self.pairs, 2, self.height, self.width)
        x, y = np.meshgrid(np.arange(self.width), np.arange(self.height))
        coords = np.stack([x, y]) + rng.normal(0, 3, (self.pairs, 2, 1, 1))
        coords += 2 * np.sin(x / 9 + y / 13 + rng.uniform(0, 2 * np.pi, (self.pairs, 2, 1, 1)))
        coords += rng.normal(0, 0.2, image)
        if self.scattered:
            coords = rng.random(image) * np.array([self.width, self.height])[:, None, None]
        shape = 2, self.pairs, self.channels, *image[2:]
        fmap1, fmap2 = torch.randn(shape, dtype=self.dtype, device=device)
        return fmap1, fmap2, as_tensor(coords).to(device)


def plain_levels(fmap1: Tensor, fmap2: Tensor, count: int = 4) -> list[Tensor]:
    volume = fmap1.flatten(2).mT @ fmap2.flatten(2) * fmap1.shape[1] ** -0.5
    levels = [volume.view(-1, 1, *fmap2.shape[2:])]
    for _ in range(count - 1):
        levels.append(avg_pool2d(levels[-1], 2))
    return levels


def plain_lookup(levels: list[Tensor], coords: Tensor, radius: int) -> Tensor:
    steps = torch.arange(-radius, radius + 1, device=coords.device)
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1)
    centres = coords.permute(0, 2, 3, 1).reshape(-1, 1, 1, 2)
    samples = []
    for number, level in enumerate(levels):
        x, y = (2 * (centres / 2**number + offsets) + 1).unbind(3)
        grid = torch.stack([x / level.shape[3], y / level.shape[2]], 3) - 1
        samples.append(grid_sample(level, grid.to(level.dtype), align_corners=False).flatten(1))
    return torch.cat(samples, 1).view(len(coords), *coords.shape[2:], -1).movedim(3, 1).contiguous()


def index_case(setting: Setting, device: str, backward: bool) -> Case:
    fmap1, fmap2, coords = setting.inputs(device)
    [level] = plain_levels(fmap1, fmap2, 1)
    volume = level.view(setting.pairs, *fmap1.shape[2:], *fmap2.shape[2:])
    if not backward:
        ours = partial(pointops.corr_index, volume, coords, setting.radius)
        return Case.beside(ours, plain_lookup, [level], coords, setting.radius)

    def backward_of(function: Callable[[Tensor], Tensor], values: Tensor) -> Callable[[], object]:
        values = values.detach().requires_grad_()
        samples = function(values)
        return partial(torch.autograd.grad, samples, values, samples.detach(), retain_graph=True)

    return Case(
        backward_of(lambda values: pointops.corr_index(values, coords, setting.radius), volume),
        {
            "PyTorch": backward_of(
                lambda values: plain_lookup([values], coords, setting.radius), level
            )
        },
    )


def lookup_case(setting: Setting, device: str, stored: bool) -> Case:
    fmap1, fmap2, coords = setting.inputs(device)
    pyramid = pointops.CorrPyramid(fmap1, fmap2, radius=setting.radius, store_volume=stored)
    levels = plain_levels(fmap1, fmap2)
    return Case.beside(partial(pyramid, coords), plain_lookup, levels, coords, setting.radius)


def training_case(setting: Setting, device: str, stored: bool) -> Case:
    fmap1, fmap2, coords = setting.inputs(device)
    moves = [coords + 0.1 * step for step in range(LOOKUPS_IN_TRAINING)]
    grads = [
        fmap1.new_ones(setting.pairs, 4 * (2 * setting.radius + 1) ** 2, *coords.shape[2:])
    ] * len(moves)

    def ours(fmap1: Tensor, fmap2: Tensor) -> list[Tensor]:
        return list(
            map(
                pointops.CorrPyramid(fmap1, fmap2, radius=setting.radius, store_volume=stored),
                moves,
            )
        )

    def plain(lookup: Callable[..., Tensor], fmap1: Tensor, fmap2: Tensor) -> list[Tensor]:
        levels = plain_levels(fmap1, fmap2)
        return [lookup(levels, move, setting.radius) for move in moves]

    peers = {
        name: with_backward(partial(plain, lookup), fmap1, fmap2, grad=grads)
        for name, lookup in plain_and_compiled(plain_lookup).items()
    }
    return Case(with_backward(ours, fmap1, fmap2, grad=grads), peers)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    on_cpu = Setting(4, 48, 64, 128, 3, torch.float32)
    slam = Setting(48, 48, 64, 128, 3, torch.float16) if device == "cuda" else on_cpu
    raft = Setting(4, 55, 128, 256, 4, torch.float32)
    yield "corr_index, SLAM", partial(index_case, slam, device, False)
    yield "corr_index's backward, SLAM", partial(index_case, slam, device, True)
    settings = {"SLAM": slam, "SLAM, scattered": slam._replace(scattered=True)}
    modes = {"stored volume": True, "no volume": False}
    for name, setting in (settings | {"RAFT": raft} if device == "cuda" else settings).items():
        for mode, stored in modes.items():
            yield f"one lookup, {mode}, {name}", partial(lookup_case, setting, device, stored)
    training = on_cpu._replace(pairs=24 if device == "cuda" else 2)
    for mode, stored in modes.items():
        yield (
            f"build, 12 lookups and backward, {mode}",
            partial(training_case, training, device, stored),
        )
    if device == "cuda":
        yield (
            "build, 12 lookups and backward, no volume, RAFT in bfloat16",
            partial(training_case, raft._replace(dtype=torch.bfloat16), device, False),
        )
