"""Farthest-point sampling cases and their peers."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

import pointops
from benchmarks.data import Data, as_tensor
from benchmarks.measure import Case
from benchmarks.scenes import lidar_batch

# Beyond these, plain PyTorch takes many seconds a call.
PLAIN_MOST_PICKS = 4096
PLAIN_MOST_CPU_DISTANCES = 10**8

FPSAMPLE_HEIGHTS = 5, 7, 9  # The fastest height of fpsample's tree depends on the cloud.

# Each makes a cloud from a random generator and points that fill the unit cube.
HARD_SIZE = 50**3
HARD_KINDS = {
    "a solid cube": lambda rng, cube: cube,
    "a lattice": lambda rng, cube: np.indices((50, 50, 50)).reshape(3, -1).T,
    "a line": lambda rng, cube: np.arange(len(cube))[:, None] * (1, 2, 3),
    "1000 points repeated": lambda rng, cube: cube[rng.integers(1000, size=len(cube))],
    "one point repeated": lambda rng, cube: np.ones_like(cube),
    "19 scales": lambda rng, cube: (100 + cube) * 10.0 ** rng.integers(-12, 7, (len(cube), 1)),
    "infinite distances": lambda rng, cube: cube * 1e38,
}


def plain_sampling(x: Tensor, count: int) -> Tensor:
    nearest = x.new_full(x.shape[:2], torch.inf)
    picks = [x.new_zeros((len(x), 1), dtype=torch.int64)]
    for _ in range(count - 1):
        last = x.gather(1, picks[-1][..., None].expand(-1, -1, x.shape[2]))
        nearest = torch.minimum(nearest, (x - last).square().sum(2))
        picks.append(nearest.argmax(1, keepdim=True))
    return torch.cat(picks, 1)


def with_fpsample(x: Tensor, count: int, height: int) -> list[object]:
    import fpsample

    return [fpsample.bucket_fps_kdline_sampling(cloud, count, height, 0) for cloud in x.numpy()]


def padded_case(clouds: Callable[[], Tensor], count: int, device: str) -> Case:
    x = clouds().to(device)
    peers = {}
    affordable = device == "cuda" or x[..., 0].numel() * count <= PLAIN_MOST_CPU_DISTANCES
    if affordable and count <= PLAIN_MOST_PICKS:
        peers["PyTorch"] = partial(plain_sampling, x, count)
    return Case(partial(pointops.farthest_points, x, count), peers)


def real_case(clouds: Callable[[], Tensor], count: int, device: str) -> Case:
    """Adds fpsample as a peer. It uses one thread, so compare under OMP_NUM_THREADS=1."""
    case = padded_case(clouds, count, device)
    if device == "cpu" and find_spec("fpsample"):
        for height in FPSAMPLE_HEIGHTS:
            case.peers[f"fpsample, h={height}"] = partial(with_fpsample, clouds(), count, height)
    return case


def packed_case(batch: Callable[[], tuple[Tensor, Tensor]], device: str) -> Case:
    x, offsets = batch()
    counts = (offsets.diff() // 4).tolist()
    return Case(partial(pointops.farthest_points, x.to(device), counts, offsets=offsets.to(device)))


def hard_cloud(kind: str) -> Tensor:
    rng = np.random.default_rng(0)
    return as_tensor(HARD_KINDS[kind](rng, rng.random((HARD_SIZE, 3)))[None])


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    def shapes(batch: int, points: int) -> Callable[[], Tensor]:
        return partial(data.surfaces, batch, points)

    for name, clouds, count in [
        ("32 x 1024", shapes(32, 1024), 512),
        ("32 x 2048", shapes(32, 2048), 512),
        ("1 x 16384", shapes(1, 16384), 4096),
        ("16 x 16384", shapes(16, 16384), 4096),
        ("4 x 16384, LiDAR", partial(lidar_batch, data), 4096),
        ("a scan", data.shuffled_scan, 4096),
        ("a row of eight scans", partial(data.row_of_scans, 8), 100_000),
    ]:
        yield f"farthest_points, {count} of {name}", partial(real_case, clouds, count, device)
    for name, batch in [
        ("eight packed scans", data.packed_scans),
        ("a scan among 1000 tiny clouds", data.scan_among_tiny_clouds),
    ]:
        yield f"farthest_points, a quarter of {name}", partial(packed_case, batch, device)
    if device == "cuda":
        row = partial(data.row_of_scans, 80)
        yield (
            "farthest_points, 2500000 of a row of 80 scans",
            partial(padded_case, row, 2_500_000, device),
        )
    for kind in HARD_KINDS:
        for count in (4096, HARD_SIZE):
            case = partial(padded_case, partial(hard_cloud, kind), count, device)
            yield f"farthest_points, hard, {count} of {HARD_SIZE}: {kind}", case
