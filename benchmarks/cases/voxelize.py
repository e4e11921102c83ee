"""Voxelization cases, beside `unique` of cell keys that are already computed."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

import pointops
from benchmarks.data import Data
from benchmarks.measure import Case

VOXEL_SIZE = 0.1, 0.1, 0.15
BOUNDS = -75.2, -75.2, -3, 75.2, 75.2, 3


def make_case(data: Data, max_points: int | None, device: str) -> Case:
    if device == "cuda":
        xyz, offsets = (part.to(device) for part in data.packed_scans())
    else:
        xyz, offsets = data.shuffled_scan()[0], None
    ours = partial(
        pointops.voxelize, xyz, VOXEL_SIZE, BOUNDS, offsets=offsets, max_points=max_points
    )
    voxels = ours()
    strides = torch.empty(voxels.grid_shape, device="meta").stride()
    keys = (voxels.coords * voxels.coords.new_tensor(strides)).sum(1)
    keys = keys[voxels.inverse[voxels.inverse >= 0]]
    wanted = {"return_inverse": True, "return_counts": True}
    if device == "cuda":
        return Case(ours, {"PyTorch": partial(torch.unique, keys, **wanted)})
    return Case(ours, {"NumPy": partial(np.unique, keys.numpy(), return_index=True, **wanted)})


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    name = f"voxelize, {'eight packed scans' if device == 'cuda' else 'a scan'}"
    yield name, partial(make_case, data, None, device)
    yield f"{name}, listing 5 points", partial(make_case, data, 5, device)
