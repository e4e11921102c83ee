"""Chamfer cases and their peers."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

import pointops
from benchmarks.cases._peers import installed
from benchmarks.cases.emd_approx import squared_distances
from benchmarks.data import Data, Pair, as_tensor
from benchmarks.measure import Case

PLAIN_DISTANCES_AT_ONCE = 2**28


def nearest(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return squared_distances(x, y).min(2)


def in_chunks(search: Callable[[Tensor, Tensor], object], x: Tensor, y: Tensor) -> list[object]:
    return [
        search(chunk, targets)
        for queries, targets in ((x, y), (y, x))
        for chunk in queries.split(PLAIN_DISTANCES_AT_ONCE // targets[..., 0].numel(), dim=1)
    ]


def with_scipy(x: Tensor, y: Tensor) -> list[object]:
    from scipy.spatial import cKDTree

    return [
        cKDTree(targets).query(queries, workers=torch.get_num_threads())
        for pair in zip(x.numpy(), y.numpy(), strict=True)
        for queries, targets in (pair, pair[::-1])
    ]


def with_keops(x: Tensor, y: Tensor) -> object:
    from pykeops.torch import LazyTensor

    table = ((LazyTensor(x[:, :, None]) - LazyTensor(y[:, None])) ** 2).sum(-1)
    return table.min_argmin(dim=2), table.min_argmin(dim=1)


def with_pytorch3d(x: Tensor, y: Tensor) -> object:
    from pytorch3d.ops import knn_points

    return knn_points(x, y), knn_points(y, x)


def search_case(clouds: Callable[[], Pair], device: str) -> Case:
    x, y = (cloud.to(device) for cloud in clouds())
    peers = {}
    # On the CPU an exhaustive search of the large inputs takes minutes.
    if device == "cuda" or x.shape[1] <= 2048:
        compiled = torch.compile(nearest, dynamic=False)
        peers["PyTorch"] = partial(in_chunks, nearest, x, y)
        peers["torch.compile"] = lambda: (compiled(x, y), compiled(y, x))
        if find_spec("pykeops"):
            peers["KeOps"] = partial(with_keops, x, y)
        if installed("pytorch3d", device):
            peers["pytorch3d"] = partial(with_pytorch3d, x, y)
    if device == "cpu" and find_spec("scipy"):
        peers["SciPy"] = partial(with_scipy, x, y)
    return Case(partial(pointops.chamfer_neighbors, x, y), peers)


def with_colours(data: Data) -> Pair:
    """Three more axes that follow the position, as colours and normals do."""
    x, y = (torch.cat([xyz, xyz.sin() / 2], 2) for xyz in data.shape_pair(16, 16384))
    return x, y


# Each moves some points of a uniform cloud, chosen by `lot`, a random number for each point.
CLUSTERED = {
    "two distant groups": lambda cloud, lot: cloud + 1000 * (lot < 0.5),
    "a quarter at -999": lambda cloud, lot: np.where(lot < 0.25, -999, cloud),
    "half zeros, half at 5e6": lambda cloud, lot: np.where(lot < 0.5, 0, cloud + 5e6),
}


def clustered(kind: str) -> Pair:
    values = np.random.default_rng(0).random((2, 2, 100_000, 4))
    x, y = as_tensor(CLUSTERED[kind](values[..., :3], values[..., 3:]))
    return x, y


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, clouds in [
        ("32 x 2048", partial(data.shape_pair, 32, 2048)),
        ("16 x 16384", partial(data.shape_pair, 16, 16384)),
        ("16 x 16384, blob", partial(data.shape_pair, 16, 16384, "blob")),
        ("16 x 16384, 6D", partial(with_colours, data)),
        ("two scans, 3D", partial(data.scan_pair, 3)),
        ("two scans, 4D", partial(data.scan_pair, 4)),
        *((f"2 x 100000, {kind}", partial(clustered, kind)) for kind in CLUSTERED),
    ]:
        yield f"chamfer_neighbors, {name}", partial(search_case, clouds, device)
