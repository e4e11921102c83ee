"""Farthest-point sampling equals the one-at-a-time algorithm, bit for bit."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, assert_trips_on_the_gpu
from support.sampling_reference import KINDS, cloud_of, one_at_a_time, squared_lengths

from pointops import farthest_points

INF, NAN = math.inf, math.nan


def on_a_line(values, device="cpu"):
    return torch.tensor([[value, 0, 0] for value in values], dtype=torch.float32, device=device)


def offsets_of(clouds):
    return torch.tensor([0, *itertools.accumulate(map(len, clouds))])


def assert_sample(found, expected):
    assert_same(found[1].cpu(), expected[1])
    assert_same(found[0].cpu(), expected[0])


@functools.cache
def solved(kind, size, count, dims=3, dtype=torch.float32):
    cloud = cloud_of(kind, size, dims, dtype)
    return cloud, one_at_a_time(cloud, count)


def assert_exact(device, kind, size, count, dims=3, dtype=torch.float32):
    cloud, expected = solved(kind, size, count, dims, dtype)
    assert_sample(farthest_points(cloud.to(device), count, return_dist=True), expected)


def test_a_sample_worked_by_hand(device):
    found = farthest_points(on_a_line([0, 1, 4, 10], device), 5, return_dist=True)
    assert found.idx.tolist() == [0, 3, 2, 1, -1]
    assert found.dist.tolist() == [INF, 100, 16, 1, 0]


def test_duplicates_come_once_each(device):
    assert farthest_points(on_a_line([0, 1, 0, 1], device), 4).tolist() == [0, 1, 2, 3]


def test_the_reference_rounds_once_an_axis():
    # The exact sum lies just above the midpoint of two floats, and a rounded square on it.
    differences = np.array([[2.0**-30], [1 + 2.0**-12]], np.float32)
    assert squared_lengths(differences).item() == 1 + 2.0**-11 + 2.0**-23
    assert np.square(differences).sum().item() == 1 + 2.0**-11


@pytest.mark.parametrize("kind", KINDS)
@np.errstate(all="ignore")
def test_the_reference_skips_no_update_that_matters(kind, dtype):
    cloud, (dist, idx) = solved(kind, 60, 60, 3, dtype)
    points = cloud.numpy()
    nearest = {i: INF for i, point in enumerate(points) if np.isfinite(point).all()}
    for step in range(len(nearest)):
        pick = max(nearest, key=nearest.get)
        assert (dist[step].item(), idx[step].item()) == (nearest.pop(pick), pick)
        squared = squared_lengths((points - points[pick]).T).tolist()
        nearest = {i: min(value, squared[i]) for i, value in nearest.items()}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "count"), [(300, 303), (4500, 4500), (20_000, 400)])
def test_hard_clouds(backend, kind, size, count):
    assert_exact(backend, kind, size, count)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "count"), [(300, 303), (6000, 400)])
def test_hard_clouds_in_float64(backend, kind, size, count):
    assert_exact(backend, kind, size, count, dtype=torch.float64)


@pytest.mark.parametrize("dims", [1, 2, 4, 5, 6, 7, 11, 35])
@pytest.mark.parametrize(("size", "count"), [(150, 150), (5000, 300)])
def test_any_number_of_dimensions(backend, dtype, dims, size, count):
    assert_exact(backend, "uniform", size, count, dims, dtype)
    assert_exact(backend, "shuffled_lattice", size, count, dims, dtype)


def test_many_points_of_many_dimensions(device):
    assert_exact(device, "shuffled_lattice", 9000, 12, 40)


@pytest.mark.parametrize("dims", [9, 20])
def test_long_clouds_of_many_dimensions_among_short_ones(device, dims):
    clouds = [cloud_of("uniform", size, dims) for size in (3, 9000, 0, 700, 4000, 40)]
    counts, offsets = [5, 9, 2, 300, 14, 0], offsets_of(clouds)
    found = farthest_points(torch.cat(clouds).to(device), counts, offsets=offsets.to(device))
    for cloud, idx, first in zip(clouds, found.cpu().split(counts), offsets, strict=False):
        expected = one_at_a_time(cloud, len(idx))[1]
        assert_same(idx, torch.where(expected >= 0, expected + first, -1))


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("kind", "dims"),
    [
        ("uniform", 3),
        ("uniform", 6),
        ("duplicates", 3),
        ("shuffled_lattice", 3),
        ("clusters", 3),
        ("not_finite", 3),
    ],
)
def test_clouds_of_many_regions_as_on_the_cpu(kind, dims):
    clouds = [cloud_of(kind, size, dims) for size in (5000, 300_000, 140_000)]
    x, offsets, counts = torch.cat(clouds), offsets_of(clouds), [1000, 10_000, 40_000]
    found = farthest_points(x.cuda(), counts, offsets=offsets.cuda(), return_dist=True)
    assert_sample(found, farthest_points(x, counts, offsets=offsets, return_dist=True))


@pytest.mark.parametrize("power", [0, 5, 6, 8, 10, 11, 12, 13, 14])
def test_sizes_around_a_power_of_two(device, power):
    for size in (2**power - 1, 2**power, 2**power + 1):
        # Without the shift, the last point would seldom be picked.
        cloud = cloud_of("uniform", size)
        cloud[-1:] += 1
        found = farthest_points(cloud.to(device), 260, return_dist=True)
        assert_sample(found, one_at_a_time(cloud, 260))


@st.composite
def batches(draw, sizes, most_clouds):
    """Clouds of mixed kinds and sizes, and a start in each or None."""
    dims = draw(st.sampled_from([3, 3, 3, 1, 2, 4, 5, 6, 9]))
    dtype = draw(st.sampled_from([torch.float32, torch.float32, torch.float64]))
    recipes = st.tuples(st.sampled_from(list(KINDS)), sizes, st.integers(0, 1000))
    clouds = [
        cloud_of(kind, size, dims, dtype, seed)
        for kind, size, seed in draw(st.lists(recipes, min_size=1, max_size=most_clouds))
    ]
    starts = st.tuples(*(st.integers(0, max(len(cloud) - 1, 0)) for cloud in clouds))
    return clouds, draw(st.none() | starts)


def assert_every_layout_is_exact(device, clouds, starts, counts):
    count, offsets = max(counts), offsets_of(clouds)
    samples = [
        one_at_a_time(cloud, count, start)
        for cloud, start in zip(clouds, starts or [None] * len(clouds), strict=True)
    ]
    dist, idx = map(torch.stack, zip(*samples, strict=True))
    start = starts and torch.tensor(starts, device=device)
    sample = functools.partial(farthest_points, start=start, return_dist=True)

    padded = torch.nn.utils.rnn.pad_sequence(clouds, batch_first=True, padding_value=-999)
    assert_sample(sample(padded.to(device), count, lengths=offsets.diff().to(device)), (dist, idx))

    packed, rows = torch.cat(clouds).to(device), torch.where(idx < 0, -1, idx + offsets[:-1, None])
    assert_sample(sample(packed, count, offsets=offsets.to(device)), (dist, rows))
    asked = torch.arange(count) < torch.tensor(counts)[:, None]
    assert_sample(sample(packed, counts, offsets=offsets.to(device)), (dist[asked], rows[asked]))


@given(batches(st.integers(0, 200), 6), st.data())
def test_batches_of_small_clouds(device, batch, data):
    counts = [data.draw(st.integers(0, 210)) for _ in batch[0]]
    assert_every_layout_is_exact(device, *batch, counts)


@settings(max_examples=20)
@given(batches(st.sampled_from([4200, 0, 7, 1000, 2100, 4096, 9000, 20_000]), 3), st.data())
def test_batches_with_large_clouds(device, batch, data):
    counts = [data.draw(st.sampled_from([300, 0, 1, 2, 40, 700])) for _ in batch[0]]
    assert_every_layout_is_exact(device, *batch, counts)


@given(st.lists(st.tuples(*[st.floats(width=32) | st.integers(-2, 2)] * 2), min_size=1))
def test_any_floats(device, points):
    cloud = torch.tensor(points, dtype=torch.float32)
    found = farthest_points(cloud.to(device), len(cloud), return_dist=True)
    assert_sample(found, one_at_a_time(cloud, len(cloud)))


def test_one_large_cloud_among_many_tiny_ones(device):
    clouds = [cloud_of("uniform", seed % 11, seed=seed) for seed in range(300)]
    clouds[100] = cloud_of("sphere", 12_000)
    counts = [len(cloud) // 20 + 3 for cloud in clouds]
    assert_every_layout_is_exact(device, clouds, None, counts)


@pytest.mark.parametrize("kind", ["uniform", "shuffled_lattice", "duplicates", "clusters"])
def test_a_prefix_is_the_smaller_sample(device, kind):
    cloud = cloud_of(kind, 10_000).to(device)
    whole = farthest_points(cloud, len(cloud))
    for count in (0, 1, 2, 33, 191, 192, 1000, 4097, 9999):
        assert_same(farthest_points(cloud, count), whole[:count])


@pytest.mark.cuda
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "count"), [(20_000, 20_000), (130_000, 30_000), (10**6, 50_000)])
def test_the_devices_agree_on_large_clouds(kind, size, count):
    cloud = cloud_of(kind, size)
    found = farthest_points(cloud.cuda(), count, return_dist=True)
    assert_sample(found, farthest_points(cloud, count, return_dist=True))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["uniform", "ordered_lattice", "one_place", "line", "huge"])
def test_all_of_a_million_points(device, kind):
    cloud = cloud_of(kind, 10**6)
    dist, idx = farthest_points(cloud.to(device), len(cloud), return_dist=True)
    assert_same(idx.sort().values.cpu(), torch.arange(len(cloud)))
    assert (dist[1:] <= dist[:-1]).all()
    assert (idx[1:] > idx[:-1])[dist[1:] == dist[:-1]].all()


def test_more_clouds_than_a_grid_axis_holds(device):
    x = on_a_line([0, 1, 3], device).repeat(70_000, 1, 1)
    start = torch.arange(len(x), device=device) % 3
    expected = torch.tensor([[0, 2, 1], [1, 2, 0], [2, 0, 1]], device=device)[start]
    assert_same(farthest_points(x, 3, start=start), expected)


def test_points_that_are_not_finite_never_come(device):
    x = on_a_line([NAN, 0, INF, 1, -INF, 5], device)
    assert farthest_points(x, 4).tolist() == [1, 5, 3, -1]
    assert farthest_points(x, 4, start=2).tolist() == [1, 5, 3, -1]
    assert farthest_points(x, 4, start=3).tolist() == [3, 5, 1, -1]
    assert farthest_points(x[::2], 2).tolist() == [-1, -1]


def test_start_counts_within_its_cloud_and_an_empty_cloud_ignores_it(device):
    x = on_a_line([0, 1, 3, 0, 1, 3], device)
    offsets = torch.tensor([0, 3, 3, 6], device=device, dtype=torch.int32)
    start = torch.tensor([2, -77, 1], device=device, dtype=torch.int32)
    assert farthest_points(x, 1, offsets=offsets, start=start).tolist() == [[2], [-1], [4]]
    assert farthest_points(x, 1, offsets=offsets, start=2).tolist() == [[2], [-1], [5]]
    assert farthest_points(x[:0], 1, start=5).tolist() == [-1]


@pytest.mark.parametrize("container", [list, tuple, np.array, torch.tensor])
def test_a_count_for_each_cloud(device, container):
    x, offsets = on_a_line([0, 1, 3, 0, 1], device), torch.tensor([0, 3, 3, 5], device=device)
    found = farthest_points(x, container([2, 1, 3]), offsets=offsets)
    assert found.tolist() == [0, 2, -1, 3, 4, -1]
    on_device = torch.tensor([0, 0, 1], device=device)
    assert farthest_points(x, on_device, offsets=offsets).tolist() == [3]


def test_a_share_of_each_packed_cloud_and_its_offsets(device):
    x = torch.rand(66, 3, device=device)
    offsets = torch.tensor([0, 30, 30, 31, 66], device=device, dtype=torch.int32)
    expected = farthest_points(x, [3, 0, 1, 4], offsets=offsets, return_dist=True)
    assert_same(farthest_points(x, ratio=0.1, offsets=offsets), expected.idx)
    found = farthest_points(x, ratio=0.1, offsets=offsets, return_dist=True, return_offsets=True)
    assert_same(tuple(found), (*expected, torch.tensor([0, 3, 3, 4, 8], device=device)))

    idx, new_offsets = farthest_points(x, 2, offsets=offsets, return_offsets=True)
    assert_same(idx, farthest_points(x, 2, offsets=offsets).flatten())
    assert new_offsets.tolist() == [0, 2, 4, 6, 8]


def test_a_share_of_each_padded_cloud(device):
    x = on_a_line([0, 1, 4, 10, 6], device).expand(2, -1, -1)
    assert farthest_points(x[0], ratio=0.5).tolist() == [0, 3, 2]
    lengths = torch.tensor([5, 3], device=device)
    dist, idx = farthest_points(x, ratio=0.5, lengths=lengths, return_dist=True)
    assert idx.tolist() == [[0, 3, 2], [0, 2, -1]]
    assert dist.tolist() == [[INF, 100, 16], [INF, 16, 0]]


def test_a_share_and_new_offsets_compile():
    def sample(x, offsets):
        packed = farthest_points(x, [2, 3], offsets=offsets, return_offsets=True)
        return farthest_points(x, ratio=0.25), *packed

    compiled = torch.compile(sample, fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (9, 30):
        x, offsets = torch.rand(size, 3), torch.tensor([0, 4, size])
        assert_same(compiled(x, offsets), sample(x, offsets))


@pytest.mark.parametrize("scalar", [np.int64, torch.tensor])
def test_scalars_pass_for_ints(scalar):
    assert farthest_points(on_a_line([0, 1, 3]), scalar(2), start=scalar(1)).tolist() == [1, 2]


@pytest.mark.parametrize(("batch", "size", "count"), [(0, 5, 2), (2, 0, 2), (2, 5, 0)])
def test_nothing_to_pick(device, batch, size, count):
    x = torch.rand(batch, size, 3, device=device)
    offsets = torch.arange(batch + 1, device=device) * size
    nothing = torch.zeros(batch, count), torch.full((batch, count), -1)
    assert_sample(farthest_points(x, count, return_dist=True), nothing)
    packed = farthest_points(x.flatten(0, 1), [count] * batch, offsets=offsets, return_dist=True)
    assert_sample(packed, [part.flatten() for part in nothing])


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_sampled_in_float32(device, half):
    x = (torch.rand(200, 3) * 1000).to(half)
    found = farthest_points(x.to(device), 50, return_dist=True)
    assert_sample(found, one_at_a_time(x.float(), 50))


def test_a_gradient_through_dist_raises(device):
    x = torch.rand(9, 3, device=device, requires_grad=True)
    dist, idx = farthest_points(x, 4, return_dist=True)
    x[idx].sum().backward()
    assert x.grad.sum() == 12
    with pytest.raises(RuntimeError, match=r"has no gradient: pass x\.detach"):
        dist[1:].sum().backward()


PACKED = {"x": torch.zeros(5, 3), "offsets": torch.tensor([0, 2, 5])}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"count": -1}, ValueError, "count must not be negative, got -1"),
        ({"count": 10**12}, ValueError, "count must ask for at most 2000000000 picks"),
        ({"count": 2**62}, ValueError, "count must ask for at most 2000000000 picks"),
        ({"count": 2 * 10**9}, ValueError, "count must ask for at most 2000000000 picks"),
        ({"count": 10**30}, ValueError, "count must fit in 64 bits"),
        ({"count": 0.5}, TypeError, "count must be an int, got float"),
        ({"count": None}, TypeError, "count must be an int, got NoneType"),
        ({"count": [1, 2]}, ValueError, "count must be an int unless the batch is packed"),
        ({**PACKED, "count": [1]}, ValueError, "count must have one entry for each of the 2"),
        ({**PACKED, "count": [1, -2]}, ValueError, "count must not be negative, got -2"),
        ({**PACKED, "count": [2**62] * 2}, ValueError, "count must ask for at most"),
        ({**PACKED, "count": torch.ones(2)}, TypeError, "count must be .* ints"),
        ({**PACKED, "count": [[1], [2]]}, TypeError, "count must be .* ints"),
        ({"ratio": 0.5}, ValueError, "count and ratio must not both be given"),
        ({"count": None, "ratio": 0}, ValueError, "ratio must be above 0 and at most 1, got 0"),
        ({"count": None, "ratio": 4}, ValueError, "ratio must be above 0 and at most 1, got 4"),
        ({"count": None, "ratio": NAN}, ValueError, "ratio must be above 0"),
        ({"count": None, "ratio": "half"}, TypeError, "ratio must be a number, got str"),
        ({"count": None, "ratio": 1, "x": torch.zeros(5)}, ValueError, "x must have shape"),
        (
            {**PACKED, "count": None, "ratio": 1, "offsets": torch.tensor([0, 6, 5])},
            ValueError,
            "offsets",
        ),
        ({"return_offsets": True}, ValueError, "return_offsets needs a packed batch"),
        ({"start": 5}, ValueError, "start must be a point of its cloud, got 5"),
        ({"start": -1}, ValueError, "start must be a point of its cloud, got -1"),
        ({"start": 1.0}, TypeError, "start must be an int or a tensor, got float"),
        ({"start": torch.zeros(2)}, TypeError, "start must be torch.int32 or torch.int64"),
        ({"start": torch.tensor([0])}, ValueError, r"start must have shape \(2,\), got \(1,\)"),
        ({"start": 3, "lengths": torch.tensor([5, 3])}, ValueError, "got 3 for cloud 1"),
        ({**PACKED, "start": torch.tensor([2, 2])}, ValueError, "got 2 for cloud 0"),
        ({**PACKED, "lengths": torch.tensor([2, 3])}, ValueError, "lengths"),
        ({**PACKED, "offsets": torch.tensor([0, 6, 5])}, ValueError, "offsets"),
        ({"lengths": torch.tensor([6, 0])}, ValueError, "lengths"),
        ({"x": torch.zeros(5)}, ValueError, "x must have shape"),
        ({"x": [[0.0]]}, TypeError, "x must be a tensor, got list"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        farthest_points(**{"x": torch.zeros(2, 5, 3), "count": 2, **arguments})


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize("size", [5, 20_000])
def test_a_start_beyond_its_cloud_trips_on_the_gpu(size):
    statement = f"farthest_points(torch.rand(1, {size}, 3), 500, start=torch.tensor([{size}]))"
    assert_trips_on_the_gpu(statement, "start must be a point of its cloud")


@pytest.mark.cuda
@pytest.mark.parametrize("size", [500, 20_000])
@pytest.mark.parametrize("count", [300, [300, 200]])
def test_a_graph_replays_on_new_points(size, count):
    x = torch.rand(2 * size, 3, device="cuda")
    offsets = torch.tensor([0, size, 2 * size], device="cuda")
    farthest_points(x, count, offsets=offsets, start=1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        idx = farthest_points(x, count, offsets=offsets, start=1)
    x.copy_(torch.rand_like(x))
    graph.replay()
    assert_same(idx.cpu(), farthest_points(x.cpu(), count, offsets=offsets.cpu(), start=1))
