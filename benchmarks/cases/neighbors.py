"""Neighbour search cases, beside `cdist` and `topk`, and on the CPU beside SciPy."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

import pointops
from benchmarks.data import Data, Pair, shuffled
from benchmarks.measure import Call, Case
from benchmarks.scenes import lidar_batch

PLAIN_DISTANCES_AT_ONCE = 2**28
PLAIN_MOST_DISTANCES = {"cpu": 2**28, "cuda": 2**34}

Clouds = Callable[[], Tensor]


def plain_knn(x: Tensor, y: Tensor, k: int) -> object:
    """`cdist` takes a matrix product, so this is not exact."""
    return torch.cdist(x, y).topk(k, largest=False)


def plain_ball_query(x: Tensor, y: Tensor, radius: float, most: int) -> object:
    indices = torch.arange(y.shape[1], dtype=torch.int32, device=y.device)
    return torch.where(torch.cdist(x, y) < radius, indices, len(indices)).topk(most, largest=False)


def plain_peer(search: Callable[[Tensor, Tensor], object], x: Tensor, y: Tensor) -> dict[str, Call]:
    targets = y[..., 0].numel()
    if x.shape[1] * targets > PLAIN_MOST_DISTANCES[x.device.type]:
        return {}
    chunks = x.split(PLAIN_DISTANCES_AT_ONCE // targets, dim=1)
    return {"PyTorch": lambda: [search(chunk, y) for chunk in chunks]}


def with_scipy(x: Tensor, y: Tensor, k: int) -> list[object]:
    from scipy.spatial import cKDTree

    return [
        cKDTree(targets).query(queries, k, workers=torch.get_num_threads())
        for queries, targets in zip(x.numpy(), y.numpy(), strict=True)
    ]


def first(clouds: Tensor, count: int | None) -> Tensor:
    return clouds if count is None else clouds[:, :count].contiguous()


def knn_case(
    clouds: Clouds, k: int, device: str, queries: int | None = None, targets: int | None = None
) -> Case:
    whole = clouds().to(device)
    x, y = first(whole, queries), first(whole, targets)
    peers = plain_peer(partial(plain_knn, k=k), x, y)
    if device == "cpu" and x.shape[2] == 3 and find_spec("scipy"):
        peers["SciPy"] = partial(with_scipy, x, y, k)
    return Case(partial(pointops.knn, x, y, k), peers)


def packed_case(batch: Callable[[], Pair], device: str) -> Case:
    x, offsets = (part.to(device) for part in batch())
    return Case(partial(pointops.knn, x, x, 16, x_offsets=offsets, y_offsets=offsets))


def radius_case(clouds: Clouds, queries: int, radius: float, most: int, device: str) -> Case:
    y = clouds().to(device)
    x = first(y, queries)
    return Case(
        partial(pointops.radius_neighbors, x, y, radius, most, order="index"),
        plain_peer(partial(plain_ball_query, radius=radius, most=most), x, y),
    )


def uniform(points: int, dims: int) -> Tensor:
    return torch.rand(1, points, dims, generator=torch.Generator().manual_seed(0))


def half_zeros(points: int) -> Tensor:
    return torch.nn.functional.pad(uniform(points // 2, 3), (0, 0, 0, points // 2))


def nearest_case(clouds: Clouds, queries: int, device: str) -> Case:
    y = clouds().to(device)
    x = first(y, queries)
    return Case(partial(pointops.nearest_neighbor, x, y), plain_peer(partial(plain_knn, k=1), x, y))


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    def surfaces(batch: int, points: int) -> Clouds:
        return partial(data.surfaces, batch, points)

    lidar = partial(lidar_batch, data)
    for name, clouds, k in [
        ("32 x 2048", surfaces(32, 2048), 16),
        ("4 x 16384", surfaces(4, 16384), 16),
        ("16 x 16384", surfaces(16, 16384), 16),
        ("a scan", data.shuffled_scan, 16),
        ("a row of 8 scans", lambda: shuffled(data.row_of_scans(8)), 16),
        ("a row of 80 scans", lambda: shuffled(data.row_of_scans(80)), 16),
        ("32 x 1024, 64D", partial(data.point_features, 32, 1024, 64), 20),
        ("16 x 2048, 128D", partial(data.point_features, 16, 2048, 128), 40),
        ("200,000 uniform in 7D", partial(uniform, 200_000, 7), 16),
        ("a million, half of them zeros", partial(half_zeros, 1_000_000), 16),
    ]:
        yield f"knn, k = {k}, {name}", partial(knn_case, clouds, k, device)
    for name, batch in [
        ("eight packed scans", data.packed_scans),
        ("a scan among 1000 tiny clouds", data.scan_among_tiny_clouds),
    ]:
        yield f"knn, k = 16, {name}", partial(packed_case, batch, device)
    yield (
        "knn, k = 32, the first 64 of 128 x 1024",
        partial(knn_case, surfaces(128, 1024), 32, device, queries=64),
    )
    yield (
        "knn, k = 16, the first 32 of a million, 64D",
        partial(knn_case, partial(uniform, 1_000_000, 64), 16, device, queries=32),
    )
    yield (
        "nearest_neighbor, the first 32 of a scan",
        partial(nearest_case, data.shuffled_scan, 32, device),
    )
    yield (
        "knn, k = 3, among the first 4096 of LiDAR",
        partial(knn_case, lidar, 3, device, targets=4096),
    )
    for name, clouds, queries, radius, most in [
        ("32 x 4096", surfaces(32, 4096), 512, 0.1, 64),
        ("LiDAR", lidar, 4096, 0.5, 32),
        ("a scan", data.shuffled_scan, 31167, 0.4, 32),
    ]:
        yield (
            f"radius_neighbors, {most} within {radius}, the first {queries} of {name}",
            partial(radius_case, clouds, queries, radius, most, device),
        )
