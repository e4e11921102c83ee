"""The searches from one cloud to another, with and without a `NeighborIndex`."""

import math
from functools import partial

import torch

import pointops
from support import assert_same

from ._clouds import (
    as_padded,
    clouds,
    maybe_packed,
    packed_clouds,
    ragged_clouds,
    random_clouds,
    usable,
)
from ._description import Call, Description
from ._draw import assert_within


def assert_distances(dist, differences, norm):
    # Near overflow, the order of rounding decides between the largest number and infinity.
    largest = torch.finfo(dist.dtype).max
    expected = differences.abs().pow(norm).sum(-1)
    torch.testing.assert_close(dist.clamp(max=largest), expected.clamp(max=largest))


def check_found(inputs, own, other, dist, idx, norm):
    """Each neighbour in `idx`, (B, N, k), is a usable point at the distance given."""
    assert_within(idx, -1, inputs[other].shape[1])
    pair, query, _ = (idx >= 0).nonzero().T
    target = idx[idx >= 0]
    assert usable(inputs, own)[pair, query].all()
    assert usable(inputs, other)[pair, target].all()
    differences = inputs[own].to(dist)[pair, query] - inputs[other].to(dist)[pair, target]
    assert_distances(dist[idx >= 0], differences, norm)
    assert not dist[idx < 0].nan_to_num().any()


def check_nearest(inputs, own, other, dist, idx, norm=2):
    inputs, idx, dist = as_padded(inputs, own, other, idx, dist)
    check_found(inputs, own, other, dist[..., None], idx[..., None], norm)
    assert_same(idx >= 0, usable(inputs, own) & usable(inputs, other).any(1, keepdim=True))


def check_rows_rise(keys, idx):
    """In each row, the used slots come first, sorted by key and then by index."""
    tied = keys[..., :-1] == keys[..., 1:]
    rises = torch.where(tied, idx[..., :-1] < idx[..., 1:], keys[..., :-1] < keys[..., 1:])
    assert ((rises & (idx[..., :-1] >= 0)) | (idx[..., 1:] < 0)).all()


def check_knn(inputs, dist, idx, k, norm):
    inputs, idx, dist = as_padded(inputs, "x", "y", idx, dist)
    check_found(inputs, "x", "y", dist, idx, norm)
    check_rows_rise(dist, idx)
    available = usable(inputs, "y").sum(1, keepdim=True).clamp(max=k)
    assert_same((idx >= 0).sum(-1), usable(inputs, "x") * available)


def check_radius_neighbors(inputs, dist, idx, count, radius, max_neighbors, order):
    assert_same(count, (idx >= 0).sum(-1))
    assert idx.shape[-1] == max_neighbors
    assert (dist[idx >= 0] < dist.new_tensor(radius).square()).all()
    inputs, idx, dist = as_padded(inputs, "x", "y", idx, dist)
    check_found(inputs, "x", "y", dist, idx, norm=2)
    check_rows_rise(dist if order == "nearest" else idx, idx)


def through_an_index(search):
    def function(x, y, y_lengths=None, y_offsets=None, **options):
        return search(x, pointops.NeighborIndex(y, lengths=y_lengths, offsets=y_offsets), **options)

    return function


def random_search(draw, search, most, options, check):
    inputs = maybe_packed(draw, random_clouds(draw, most))
    function = through_an_index(search) if draw.chance(0.3) else None
    return Call(inputs, options, lambda *results: check(inputs, *results, **options), function)


def fuzz_nearest_neighbor(draw):
    def check(inputs, *results, norm):
        check_nearest(inputs, "x", "y", *results, norm)

    options = {"norm": draw.choice([1, 2])}
    return random_search(draw, pointops.nearest_neighbor, 9000, options, check)


def fuzz_knn(draw):
    options = {"k": draw.size(140, 1), "norm": draw.choice([1, 2])}
    return random_search(draw, pointops.knn, 2500, options, check_knn)


def fuzz_radius_neighbors(draw):
    options = {
        "radius": draw.choice([0, 1e-30, 0.1, 0.25, 0.25, 1, 10, 1e30, math.inf]),
        "max_neighbors": draw.size(140, 1),
        "order": draw.choice(["nearest", "index"]),
    }
    return random_search(draw, pointops.radius_neighbors, 2500, options, check_radius_neighbors)


search = partial(Description, trained=("x", "y"), second_derivative=True, same_on_all_devices=True)
PACKED = {"make": packed_clouds, "indices": {1: "y"}}
BALL = {"radius": 0.45, "max_neighbors": 5}

OPS = {
    "nearest_neighbor": search(
        pointops.nearest_neighbor,
        ragged_clouds,
        fuzz_nearest_neighbor,
        variants={"manhattan": {"make": clouds, "options": {"norm": 1}}, "packed": PACKED},
    ),
    "knn": search(
        pointops.knn, ragged_clouds, fuzz_knn, options={"k": 5}, variants={"packed": PACKED}
    ),
    "radius_neighbors": search(
        pointops.radius_neighbors,
        ragged_clouds,
        fuzz_radius_neighbors,
        options=BALL,
        variants={"packed": PACKED | {"options": BALL | {"order": "index"}}},
    ),
    # Fuzzed with each of the searches.
    "NeighborIndex": search(through_an_index(pointops.knn), clouds, fuzz=None, options={"k": 5}),
}
