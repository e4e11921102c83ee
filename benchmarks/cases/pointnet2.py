"""One training step of the example's PointNet++, beside the same network in plain PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from benchmarks.cases._plain_pointnet2 import PlainOps, PlainSegmenter
from benchmarks.data import Data
from benchmarks.measure import Call, Case

SIZES = {"neighbors": 32, "width": 64}


def training_step(
    make_model: Callable[..., nn.Module], batch: int, points: int, device: str
) -> Call:
    from examples.pointnet2 import made_up_scenes, train_step  # Needs Matplotlib.

    torch.manual_seed(0)
    model = make_model(**SIZES).to(device)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    scenes = (part.to(device) for part in made_up_scenes(batch, points))
    return partial(train_step, model, optimizer, *scenes)


def step_case(*shape: Any) -> Case:
    from examples.pointnet2 import Segmenter

    plain = training_step(partial(PlainSegmenter, PlainOps), *shape)
    return Case(training_step(Segmenter, *shape), {"PyTorch": plain}, wall=True)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    sizes = [(16, 4096), (8, 16384)] if device == "cuda" else [(2, 4096)]
    for batch, points in sizes:
        name = f"PointNet++ training step, {batch} x {points}, wall"
        yield name, partial(step_case, batch, points, device)
