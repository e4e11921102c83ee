"""Inputs on which a tree prunes little, because most targets are equally far from a query."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import pointops
from benchmarks.data import Data, as_tensor
from benchmarks.measure import Case

POINTS = 100_000
# Each gives the queries and the targets, from points on the unit sphere and noise of 0.001.
CLOUDS = {
    "a sphere from its surface": lambda sphere, noise: (sphere + noise, sphere),
    "a sphere from its centre": lambda sphere, noise: (noise, sphere),
    "one point repeated": lambda sphere, noise: (np.ones_like(sphere), np.ones_like(sphere)),
}
SEARCHES = {
    "knn, k = 16": partial(pointops.knn, k=16),
    "chamfer_neighbors": pointops.chamfer_neighbors,
}


def make_case(search: str, kind: str, device: str) -> Case:
    directions, noise = np.random.default_rng(0).standard_normal((2, 1, POINTS, 3))
    sphere = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    x, y = (as_tensor(cloud).to(device) for cloud in CLOUDS[kind](sphere, 0.001 * noise))
    return Case(partial(SEARCHES[search], x, y))


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    for search in SEARCHES:
        for kind in CLOUDS:
            yield f"{search}, {POINTS}, {kind}", partial(make_case, search, kind, device)
