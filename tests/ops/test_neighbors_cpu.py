"""The CPU's searches give the same bits by either algorithm, instruction set and thread count."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch
from support import assert_same
from support.sampling_reference import KINDS, cloud_of, squared_lengths
from torch.nn import functional

from pointops import (
    _C,
    NeighborIndex,
    chamfer_neighbors,
    farthest_points,
    knn,
    nearest_neighbor,
    radius_neighbors,
)

LEAF_SIZE = 16


@pytest.fixture(params=["portable", "avx2", "avx512"])
def isa(request):
    if request.param not in _C.supported_isas():
        pytest.skip(f"needs a processor and a build with {request.param}")
    before = _C.current_isa()
    _C.select_isa(request.param)
    yield
    _C.select_isa(before)


def with_threads(count, call):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return call()
    finally:
        torch.set_num_threads(before)


def in_seven_dimensions(points):
    """Axes of zeros change no distance, but rule out the BVH."""
    return functional.pad(points, (0, 7 - points.shape[-1]))


def by_each_algorithm(x, y):
    return [(x, NeighborIndex(y)), (in_seven_dimensions(x), in_seven_dimensions(y))]


@functools.cache
@np.errstate(all="ignore")
def solved(kind, n, m, dims, dtype):
    """Clouds x and y and all their distances, which are NaN for points that are not finite."""
    x, y = cloud_of(kind, n + m, dims, dtype).split([n, m])
    differences = (x[:, None] - y).flatten(0, 1).numpy()
    table = torch.from_numpy(squared_lengths(differences.T)).view(n, m)
    return x, y, table.where(x.isfinite().all(1)[:, None] & y.isfinite().all(1), math.nan)


def first_of(table, k, x, wanted=None, by_index=False):
    """The (dist, idx) of the k first entries of each row, among those that are wanted."""
    wanted = ~table.isnan() if wanted is None else wanted
    keys = (torch.zeros_like(table) if by_index else table).where(wanted, math.nan)
    idx = keys.argsort(stable=True)[:, :k]
    used = wanted.gather(1, idx)
    unused = torch.where(x.isfinite().all(1, keepdim=True), 0, math.nan).to(table.dtype)
    return table.gather(1, idx).where(used, unused), idx.where(used, -1)


def assert_every_search_is_exact(x, y, table, k):
    radius = table.nanmedian().sqrt().nan_to_num(1, math.inf)
    inside = table < radius * radius
    for pair in by_each_algorithm(x, y):
        assert_same(tuple(knn(*pair, k)), first_of(table, k, x))
        dist, idx = (column[:, 0] for column in first_of(table, 1, x))
        assert_same(tuple(nearest_neighbor(*pair)), (dist.where(idx >= 0, math.nan), idx))
        for order in ("nearest", "index"):
            dist, idx = first_of(table, k, x, inside, order == "index")
            found = radius_neighbors(*pair, radius.item(), k, order=order)
            assert_same(tuple(found), (dist, idx, (idx >= 0).sum(1)))


@pytest.mark.parametrize("kind", KINDS)
def test_hard_clouds(isa, dtype, kind):
    assert_every_search_is_exact(*solved(kind, 37, 300, 3, dtype), k=10)


@pytest.mark.parametrize("dims", [1, 2, 4, 5, 6])
def test_every_dimension_of_the_bvh(isa, dtype, dims):
    assert_every_search_is_exact(*solved("duplicates", 20, 270, dims, dtype), k=5)


# Lists grow in blocks of four, and give way to buffers above 64 entries for each lane of a vector.
@pytest.mark.parametrize("k", [1, 3, 4, 5, 128, 129, 257, 513, 1024, 1025, 4200])
def test_every_way_to_keep_the_best(isa, dtype, k):
    assert_every_search_is_exact(*solved("far_away", 17, 4200, 2, dtype), k=k)


@pytest.mark.parametrize("size", [1, 15, 16, 17, 255, 256, 257, 4096, 4097, 65_537])
def test_sizes_at_which_the_tree_gains_a_level(isa, size):
    y = torch.randperm(size).float()[:, None]
    dist, idx = nearest_neighbor(y + 0.25, NeighborIndex(y))
    assert_same((dist, idx), (torch.full((size,), 0.0625), torch.arange(size)))


def test_the_manhattan_norm(isa, dtype):
    x, y = torch.randint(20, (2, 500, 3)).to(dtype)
    table = torch.cdist(x, y, p=1)
    for pair in by_each_algorithm(x, y):
        assert_same(tuple(knn(*pair, 7, norm=1)), first_of(table, 7, x))
        assert_same(tuple(nearest_neighbor(*pair, norm=1)), tuple(table.min(1)))


def test_an_infinite_target_is_no_neighbour_even_where_every_distance_overflows(isa):
    x, y = torch.full((1, 1), -1e30), torch.full((100, 1), math.inf)
    y[[50, 99]] = 1e30
    for pair in by_each_algorithm(x, y):
        assert nearest_neighbor(*pair).idx.tolist() == [50]
        assert knn(*pair, 3).idx.tolist() == [[50, 99, -1]]


def test_zero_distances_keep_their_order_when_denormals_are_flushed(isa):
    x = torch.zeros(40, 3)
    torch.set_flush_denormal(True)
    try:
        found = [knn(*pair, 20).idx for pair in by_each_algorithm(x, x)]
    finally:
        torch.set_flush_denormal(False)
    assert_same(found, [torch.arange(20).expand(40, 20)] * 2)


def clustered(kind, size):
    """A cloud of two groups that lie far apart, and which points are in the first."""
    points = torch.rand(size, 3)
    first = torch.rand(size) < (0.25 if kind == "padding" else 0.5)
    if kind == "moved":
        points[first] += 1000
    elif kind == "padding":
        points[first] = -999
    else:
        points = torch.where(first[:, None], 0, points + 5e6)
    return points, first


def leaves_of(cloud):
    """The indices in each leaf of the BVH. Its buffer starts with the leaves."""
    size, dims = cloud.shape
    words = torch.ops.pointops.build_bvh(cloud, None, None).view(torch.int32)
    return words[: size * (dims + 1)].view(-1, dims + 1, LEAF_SIZE)[:, dims].long()


@pytest.mark.parametrize("kind", ["moved", "padding", "zeros"])
def test_distant_groups_share_one_leaf_at_most(isa, kind):
    cloud, first = clustered(kind, 20_000)
    leaves = leaves_of(cloud)
    assert_same(leaves.flatten().sort().values, torch.arange(len(cloud)))
    assert (first[leaves].any(1) & ~first[leaves].all(1)).sum() <= 1


@pytest.mark.parametrize("kind", ["moved", "padding"])
def test_a_distant_group_leaves_the_other_in_small_leaves(kind):
    cloud, first = clustered(kind, 20_000)
    leaves = leaves_of(cloud)
    low, high = cloud[leaves[~first[leaves].any(1)]].aminmax(dim=1)
    side_of_a_cube = (LEAF_SIZE / (~first).sum()) ** (1 / 3)
    assert (high - low).amax(1).median() < 1.5 * side_of_a_cube


@pytest.mark.parametrize("kind", ["moved", "padding", "zeros"])
def test_chamfer_between_distant_groups(kind):
    (x, _), (y, _) = clustered(kind, 5000), clustered(kind, 6000)
    expected = chamfer_neighbors(in_seven_dimensions(x), in_seven_dimensions(y))
    assert_same(chamfer_neighbors(x, y), expected)


@pytest.mark.parametrize("kind", ["duplicates", "clusters", "not_finite"])
def test_the_bvh_is_the_same_for_every_instruction_set_and_thread_count(isa, kind):
    build = functools.partial(torch.ops.pointops.build_bvh, cloud_of(kind, 30_001), None, None)
    found = with_threads(5, build)
    _C.select_isa(_C.supported_isas()[0])
    assert torch.equal(found, with_threads(1, build))


@pytest.mark.parametrize("threads", [2, 7])
def test_threads_change_no_result(threads):
    sizes = [3, 0, 20_000, 17, 5000, *range(40)]
    x = cloud_of("duplicates", sum(sizes))
    offsets = torch.tensor([0, *itertools.accumulate(sizes)])
    packed = {"x_offsets": offsets, "y_offsets": offsets}

    def results():
        return [
            knn(x, x, 9, **packed),
            radius_neighbors(x, x, 0.1, 5, order="index", **packed),
            chamfer_neighbors(x, x.flip(0), **packed),
            knn(in_seven_dimensions(x[:100]), in_seven_dimensions(x), 4),
            farthest_points(x, 300, offsets=offsets),
            farthest_points(x, 300),
            farthest_points(x.repeat(1, 6), 5),
        ]

    assert_same(with_threads(threads, results), with_threads(1, results))
