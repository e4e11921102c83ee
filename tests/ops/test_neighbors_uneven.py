"""Searches that take a path of their own: few queries, 7 to 11 dimensions, and many duplicates."""

import math

import pytest
import torch
from support import (
    assert_near,
    assert_same,
    neighbors_reference,
    offsets_of,
    on_a_grid,
    random_pair,
)
from support.neighbors_checks import (
    all_questions,
    assert_exact,
    assert_packed_is_exact,
    assert_padded_is_exact,
)

from pointops import NeighborIndex, chamfer_distance, chamfer_neighbors, metrics, nearest_neighbor


@pytest.fixture(autouse=True)
def _several_threads():
    """The CPU slices the targets only for threads that would be idle."""
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


def assert_nearest_is_exact(x, y, norm=2):
    forth, back = (
        neighbors_reference.search(a.float(), b.float(), 1, norm) for a, b in ((x, y), (y, x))
    )
    forth, back = ((dist[:, 0].to(x.dtype), idx[:, 0]) for dist, idx in (forth, back))
    assert_same(tuple(nearest_neighbor(x, y, norm=norm)), forth)
    assert_same(tuple(nearest_neighbor(x, NeighborIndex(y), norm=norm)), forth)
    assert_same(tuple(chamfer_neighbors(x, y, norm=norm)), (forth[0], back[0], forth[1], back[1]))
    assert_same(tuple(chamfer_neighbors(y, x, norm=norm)), (back[0], forth[0], back[1], forth[1]))


@pytest.mark.parametrize(
    ("queries", "dims", "k"), [(1, 3, 1), (5, 20, 33), (19, 3, 16), (40, 7, 150)]
)
def test_few_queries_among_many_tied_targets(device, dtype, queries, dims, k):
    targets = 150_001 if device == "cuda" else 10_001
    x, y = (on_a_grid(size, dims, cells=4).to(device, dtype) for size in (queries, targets))
    x[1:2, 0], y[::7, 0], y[::11, -1] = math.nan, math.inf, math.nan
    for question in all_questions(math.sqrt(dims) / 3):
        assert_exact(x, y, k, question)


def test_all_neighbours_in_one_slice(device):
    y = torch.rand(60_000, 3, device=device) + 2
    y[30_000:30_100] -= 2
    assert_exact(torch.rand(3, 3, device=device), y, 90, {})


@pytest.mark.parametrize("dims", [3, 12])
def test_few_queries_in_ragged_batches(device, dims):
    xs = [on_a_grid(size, dims).to(device) for size in (20, 0, 3, 9, 2)]
    ys = [on_a_grid(size, dims).to(device) for size in (20_000, 50, 0, 1500, 2)]
    for question in all_questions(1)[::3]:
        assert_padded_is_exact(xs, ys, 6, question)
        assert_packed_is_exact(xs, ys, 6, question)
    found = nearest_neighbor(
        torch.cat(xs), torch.cat(ys), x_offsets=offsets_of(xs), y_offsets=offsets_of(ys)
    )
    alone = [nearest_neighbor(x, y) for x, y in zip(xs, ys, strict=True)]
    assert_same(found.dist, torch.cat([dist for dist, _ in alone]))


@pytest.mark.parametrize(
    ("queries", "dims", "norm"), [(2, 3, 2), (33, 2, 1), (100, 3, 2), (90, 7, 2), (7, 24, 2)]
)
def test_nearest_neighbours_of_few_among_many(device, queries, dims, norm):
    x, y = (on_a_grid(size, dims, cells=16).to(device) for size in (queries, 9000))
    x[1, 0], y[::7, 0] = math.inf, math.nan
    assert_nearest_is_exact(x, y, norm)


@pytest.mark.cuda
@pytest.mark.parametrize(("queries", "dims"), [(1800, 3), (3000, 3), (5000, 7)])
def test_nearest_neighbours_with_a_tree_for_each_direction(dtype, queries, dims):
    assert_nearest_is_exact(
        *(on_a_grid(size, dims, cells=16).to("cuda", dtype) for size in (queries, 30_000))
    )


@pytest.mark.parametrize("queries", [3, 200])
def test_few_queries_among_targets_of_which_none_is_finite(device, queries):
    dist, idx = nearest_neighbor(
        torch.rand(queries, 3).to(device), torch.full((20_000, 3), math.inf).to(device)
    )
    assert dist.isnan().all()
    assert (idx == -1).all()


@pytest.mark.parametrize("queries", [5, 300])
def test_sets_of_small_and_large_clouds(device, queries):
    a, b = torch.rand(3, queries, 3, device=device), torch.rand(2, 9000, 3, device=device)
    expected = torch.stack([chamfer_distance(x.expand(2, -1, -1), b, reduction="none") for x in a])
    torch.testing.assert_close(metrics.pairwise(a, b, distance="chamfer"), expected)
    torch.testing.assert_close(metrics.pairwise(b, a, distance="chamfer"), expected.T)


def test_gradients_of_few_points_that_many_share(device):
    x, y = random_pair(2, 5, 20_000, device=device)
    actual = torch.autograd.grad(chamfer_distance(x, y), (x, y))
    squared = (x.double()[:, :, None] - y.double()[:, None]).square().sum(3)
    expected = torch.autograd.grad(squared.amin(1).mean() + squared.amin(2).mean(), (x, y))
    for grad, wanted in zip(actual, expected, strict=True):
        assert_near(grad, wanted, 1e-5)


@pytest.mark.parametrize("dims", [7, 8, 11])
def test_trees_of_many_dimensions(device, dtype, dims):
    x, y = (on_a_grid(size, dims, cells=5).to(device, dtype) for size in (100, 8 << dims))
    for question in all_questions(1):
        assert_exact(x, y, 9, question)


@pytest.mark.parametrize("k", [3, 16, 40, 70])
def test_a_cloud_that_is_half_duplicates(device, k):
    y = torch.randn(150_000 if device == "cuda" else 3000, 3, device=device)
    y[torch.rand(len(y)) < 0.5] = 0
    for question in all_questions(0.05):
        assert_exact(y, y, k, question)
