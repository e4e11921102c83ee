"""All pairs of two sets of clouds."""

from collections.abc import Callable, Iterator
from functools import partial

import pointops
from benchmarks.data import Data
from benchmarks.measure import Case
from pointops.metrics._sets import Distance


def case(data: Data, device: str, count: int, distance: Distance) -> Case:
    x, y = (clouds.to(device) for clouds in data.shape_pair(count, 2048, "other"))
    return Case(partial(pointops.metrics.pairwise, x, y, distance=distance))


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    count = 128 if device == "cuda" else 4
    distances: list[Distance] = ["chamfer", "approx_emd", "certified_emd"]
    for distance in distances:
        name = f"pairwise, {distance}, {count} x {count} clouds"
        yield name, partial(case, data, device, count, distance)
