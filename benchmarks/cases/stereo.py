"""Stereo cases at RAFT-Stereo's training size, beside a volume and `grid_sample` on each level."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, grid_sample

import pointops
from benchmarks.cases.correlation import Setting
from benchmarks.data import Data
from benchmarks.measure import Case, plain_and_compiled, with_backward

LOOKUPS_IN_TRAINING = 16
LEVELS = 4


def plain_levels(fmap1: Tensor, fmap2: Tensor) -> list[Tensor]:
    volume = fmap1.permute(0, 2, 3, 1) @ fmap2.transpose(1, 2) * fmap1.shape[1] ** -0.5
    levels = [volume.view(-1, 1, fmap2.shape[3])]
    for _ in range(LEVELS - 1):
        levels.append(avg_pool1d(levels[-1], 2))
    return levels


def plain_lookup(levels: list[Tensor], coords: Tensor, radius: int) -> Tensor:
    steps = torch.arange(-radius, radius + 1, device=coords.device)
    samples = []
    for number, level in enumerate(levels):
        x = (2 * (coords.reshape(-1, 1, 1) / 2**number + steps) + 1) / level.shape[2] - 1
        grid = torch.stack([x, torch.zeros_like(x)], 3).to(level.dtype)
        samples.append(grid_sample(level[:, None], grid, align_corners=False).flatten(1))
    return torch.cat(samples, 1).view(len(coords), *coords.shape[2:], -1).movedim(3, 1).contiguous()


def build_case(setting: Setting, device: str) -> Case:
    fmap1, fmap2, _ = setting.inputs(device)
    ours = partial(pointops.StereoPyramid, fmap1, fmap2, radius=setting.radius)
    return Case.beside(ours, plain_levels, fmap1, fmap2)


def lookup_case(setting: Setting, device: str) -> Case:
    fmap1, fmap2, coords = setting.inputs(device)
    x = coords[:, :1].contiguous()
    ours = partial(pointops.StereoPyramid(fmap1, fmap2, radius=setting.radius), x)
    return Case.beside(ours, plain_lookup, plain_levels(fmap1, fmap2), x, setting.radius)


def training_case(setting: Setting, device: str) -> Case:
    fmap1, fmap2, coords = setting.inputs(device)
    moves = [coords[:, :1] + 0.1 * step for step in range(LOOKUPS_IN_TRAINING)]
    shape = setting.pairs, LEVELS * (2 * setting.radius + 1), *coords.shape[2:]
    grads = [fmap1.new_ones(shape) for _ in moves]

    def ours(fmap1: Tensor, fmap2: Tensor) -> list[Tensor]:
        return list(map(pointops.StereoPyramid(fmap1, fmap2, radius=setting.radius), moves))

    def plain(lookup: Callable[..., Tensor], fmap1: Tensor, fmap2: Tensor) -> list[Tensor]:
        levels = plain_levels(fmap1, fmap2)
        return [lookup(levels, move, setting.radius) for move in moves]

    peers = {
        name: with_backward(partial(plain, lookup), fmap1, fmap2, grad=grads)
        for name, lookup in plain_and_compiled(plain_lookup).items()
    }
    return Case(with_backward(ours, fmap1, fmap2, grad=grads), peers)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    setting = Setting(6 if device == "cuda" else 1, 80, 180, 256, 4, torch.float32)
    yield "StereoPyramid, build", partial(build_case, setting, device)
    yield "StereoPyramid, one lookup", partial(lookup_case, setting, device)
    yield "StereoPyramid, build, 16 lookups and backward", partial(training_case, setting, device)
