"""`knn` and `radius_neighbors`: their results, to the bit, and their gradients."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from support import (
    assert_near,
    assert_same,
    assert_trips_on_the_gpu,
    degenerate_clouds,
    on_a_grid,
    random_pair,
)
from support.neighbors_checks import (
    all_questions,
    assert_exact,
    assert_packed_is_exact,
    assert_padded_is_exact,
    assert_rows,
    search,
    some_rows,
)

from pointops import NeighborIndex, group, knn, nearest_neighbor, radius_neighbors

# Both sides of a leaf, of each switch from brute force, of each level of a BVH, and of a chunk.
EDGES = 32, 128, 1024, 2048, 4096, 32768
SIZES = [1, 2, *(edge + step for edge in EDGES for step in (-1, 0, 1))]
KS = [1, 2, 3, 4, 5, 8, 9, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257, 700]


def each_question(radius):
    ids = ["squared", "manhattan", "radius", "radius by index"]
    return pytest.mark.parametrize("question", all_questions(radius), ids=ids)


def on_a_line(values, device="cpu", dtype=torch.float32):
    return torch.tensor([[value, 0, 0] for value in values], device=device, dtype=dtype)


def test_knn_on_a_line(backend):
    def ask(query, targets, k):
        found = knn(on_a_line([query], backend), on_a_line(targets, backend), k)
        return found.dist[0].tolist(), found.idx[0].tolist()

    assert ask(1, [0, 3e5], 2) == (pytest.approx([1, 299_999**2]), [0, 1])
    assert ask(4, [0, 5], 3) == ([1, 16, 0], [1, 0, -1])
    assert ask(-1, range(300), 101) == ([n * n for n in range(1, 102)], list(range(101)))
    assert ask(1000, [1000.25, 999.75], 2) == ([0.0625] * 2, [0, 1])


def test_radius_neighbors_on_a_line(backend):
    x, y = on_a_line([0, 5], backend), on_a_line([0.9, 0.8, 0.1, 0.2], backend)
    for order, kept in [("nearest", [2, 3]), ("index", [0, 1])]:
        found = radius_neighbors(x, y, 1, 2, order=order)
        assert found.idx.tolist() == [kept, [-1, -1]]
        assert found.count.tolist() == [2, 0]
        assert_same(found.dist, torch.stack([y[kept, 0] ** 2, y.new_zeros(2)]))


@pytest.mark.parametrize("size", SIZES)
def test_sizes_around_every_boundary(backend, size):
    y = on_a_grid(size, 3, cells=4 + round(size ** (1 / 3))).to(backend)
    x = y[torch.randint(size, (150,))] + 0.125
    for question in all_questions(0.5) if size < 5000 else all_questions(0.5)[::3]:
        assert_exact(x, y, 9, question)
        assert_exact(y, x, 9, question)
        assert_exact(y, y, 9, question)


@pytest.mark.parametrize("k", KS)
def test_any_k_among_ties(backend, dtype, k):
    x, y = (on_a_grid(size, 3, cells=7).to(backend, dtype) for size in (70, 600))
    for question in all_questions(1):
        assert_exact(x, y, k, question)
        assert_exact(x, y[:100], k, question)


@pytest.mark.parametrize("dims", [1, 2, 3, 4, 5, 6, 7, 8, 17, 64, 131, 256, 300])
def test_any_dimension(backend, dims):
    radius = math.sqrt(dims / 7)  # In many dimensions, a few points lie within it.
    for make, dtype in [(torch.rand, torch.float32), (on_a_grid, torch.float64)]:
        x, y = (make(size, dims).to(backend, dtype) for size in (40, 1100 if dims < 9 else 150))
        for question in all_questions(radius if make is torch.rand else 4 * radius):
            assert_exact(x, y, 5, question)
            assert_exact(x, y, 40, question)


@pytest.mark.parametrize("kind", degenerate_clouds(1))
def test_degenerate_clouds(backend, kind):
    x, y = (degenerate_clouds(size)[kind].to(backend) for size in (100, 2100))
    for question in all_questions(0.3):
        assert_exact(x, y, 7, question)
        assert_exact(y, y, 70, question)
    assert_exact(torch.rand(100, 3).to(backend), y, 20, {})
    assert_exact(x, torch.rand(2100, 3).to(backend), 20, {"radius": math.inf})


def features(kind, size, dims):
    """Clouds on which a shortlist from `x² + y² - 2xy` is hard to get right."""
    values = torch.randn(size, dims)
    rows = torch.arange(size)[:, None]
    return {
        "normal": lambda: values,
        "far": lambda: values + 3000,
        "a line": lambda: 5 + torch.rand(size, 1) * values[0],  # Rounding changes the order.
        "beyond float16": lambda: values * torch.where(rows % 99 == 0, 1e5, 1),
        "subnormal in float16": lambda: values * 3e-7,
        "two groups": lambda: values + rows % 2 * 3000,
        "duplicates": lambda: values[torch.randint(9, (size,))],
        "near duplicates": lambda: values[torch.randint(9, (size,))] + values * 1e-6,
        "binary": lambda: (values > 1.5).float(),
        "mixed scales": lambda: values * 10.0 ** (rows % 9 - 4),
        "underflowing": lambda: values * 1e-22,
        "overflowing": lambda: values * torch.where(rows % 3 == 0, 1e19, 1),
        "holes": lambda: torch.where(values > 3, torch.inf, values).where(values > -3, torch.nan),
    }[kind]()


@pytest.mark.parametrize(
    "kind",
    [
        *("normal", "far", "two groups", "duplicates", "near duplicates", "binary"),
        *("mixed scales", "underflowing", "overflowing", "holes"),
        *(
            pytest.param(kind, marks=pytest.mark.cuda)
            for kind in ("a line", "beyond float16", "subnormal in float16")
        ),
    ],
)
def test_many_queries_in_feature_space(device, kind):
    size = 700 if kind != "underflowing" or device == "cuda" else 40  # Subnormals slow a CPU.
    x = features(kind, 4200 + size, 64).to(device)
    assert_exact(x[:4200], x[4200:], 20, {})
    clouds = list(x[: 7 * size].split(size))
    assert_padded_is_exact(clouds, clouds, 20, {})


@pytest.mark.cuda
@pytest.mark.parametrize("dims", [7, 12, 33, 132, 256])
@pytest.mark.parametrize("k", [1, 16, 33, 64, 65])
def test_ragged_batches_in_feature_space(dims, k):
    xs = [torch.randn(size, dims).cuda() for size in (2100, 0, 1, 1025, 1500)]
    ys = [torch.randn(size, dims).cuda() for size in (1030, 50, 2049, 9, 0)]
    for question in ({}, {"radius": math.sqrt(1.7 * dims)}):
        assert_padded_is_exact(xs, ys, k, question)
        assert_packed_is_exact(xs, ys, k, question)
    assert_packed_is_exact(xs, xs, k, {})


@pytest.mark.parametrize("dims", [2, 3, 6])
@pytest.mark.parametrize("norm", [1, 2])
def test_knn_against_scipy(device, dims, norm):
    x, y = (torch.randn(size, dims, dtype=torch.float64) for size in (700, 40_000))
    found = knn(x.to(device), y.to(device), 16, norm=norm)
    dist, idx = map(torch.from_numpy, cKDTree(y).query(x, 16, p=norm))
    assert_same(found.idx.cpu(), idx)
    assert_near(found.dist, dist**norm, 1e-14)


def test_radius_neighbors_against_scipy(device):
    x, y = (torch.randn(size, 3, dtype=torch.float64) for size in (700, 40_000))
    balls = cKDTree(y).query_ball_point(x, 0.2, return_sorted=True)
    found = radius_neighbors(x.to(device), y.to(device), 0.2, 32, order="index")
    assert found.idx.tolist() == [(ball + [-1] * 32)[:32] for ball in balls]
    assert found.count.tolist() == [min(len(ball), 32) for ball in balls]

    dist, idx = map(torch.from_numpy, cKDTree(y).query(x, 32, distance_upper_bound=0.2))
    found = radius_neighbors(x.to(device), y.to(device), 0.2, 32)
    assert_same(found.idx.cpu(), torch.where(dist.isfinite(), idx, -1))


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("question", [{}, {"radius": 0.4}, {"radius": 0}])
def test_many_queries_with_few_neighbours(device, k, question):
    sizes = [(9000, 1500), (40, 2), (0, 9), (33, 0), (8000, 9000)]
    xs, ys = (
        [on_a_grid(n, 3, cells=12).to(device) for n in side] for side in zip(*sizes, strict=True)
    )
    xs[0][0] = xs[1][7] = ys[0][3] = torch.nan
    for targets in (ys, xs):
        assert_padded_is_exact(xs, targets, k, question)
        assert_packed_is_exact(xs, targets, k, question)


def test_many_queries_among_many_targets(device):
    """From these sizes on, CUDA sorts the queries too."""
    x, y = (torch.randn(size, 3, dtype=torch.float64) for size in (2**16 + 5, 2**14 + 5))
    assert_same(knn(x.to(device), y.to(device), 3).idx.cpu().numpy(), cKDTree(y).query(x, 3)[1])


@pytest.mark.cuda
def test_a_million_points_against_scipy():
    y = torch.randn(2**20 + 1, 3, dtype=torch.float64)
    on_cuda, rows = y.cuda(), some_rows(y, 20_000)
    assert_same(knn(on_cuda, on_cuda, 8).idx[rows].cpu().numpy(), cKDTree(y).query(y[rows], 8)[1])


@pytest.mark.cuda
@each_question(0.4)
@pytest.mark.parametrize(("size", "dims"), [(100, 3), (5000, 2), (5000, 3), (5000, 6), (2200, 64)])
@pytest.mark.parametrize("k", [3, 40, 100])
def test_cpu_and_cuda_agree_to_the_bit(dtype, question, size, dims, k):
    x, y = (torch.rand(2, size, dims, dtype=dtype) / max(1, dims / 8) for _ in range(2))
    on_cuda = search(x.cuda(), y.cuda(), k, **question)
    assert_same(tuple(result.cpu() for result in on_cuda), search(x, y, k, **question))


@pytest.mark.parametrize("order", ["nearest", "index"])
@pytest.mark.parametrize("radius", [0.1, 0.3, 0.7, 1, 1e-3, 12345.678])
def test_the_radius_is_rounded_first_and_excludes_its_edge(backend, dtype, order, radius):
    edge = torch.tensor(radius, dtype=dtype)
    below, above = (edge.nextafter(edge * factor).item() for factor in (0, 2))
    x, y = (on_a_line(at, backend, dtype) for at in ([0], [above, radius, below, -radius]))
    for targets in (y, NeighborIndex(y)):
        found = radius_neighbors(x, targets, radius, 3, order=order)
        assert found.idx.tolist() == [[2, -1, -1]]


@pytest.mark.parametrize(
    ("radius", "count"), [(0, 0), (1e-30, 0), (1e-15, 1), (1e30, 2), (1e300, 2), (math.inf, 2)]
)
def test_radii_whose_square_leaves_the_range(backend, radius, count):
    """A distance that overflows is within no radius, though `knn` finds it."""
    x, y = on_a_line([0], backend), on_a_line([0, 1e19, 1e20], backend)
    assert radius_neighbors(x, y, radius, 3).count.item() == count
    assert knn(x, y, 3).idx.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("size", [4, 4500])
def test_non_finite_points_are_nobodys_neighbour(backend, size):
    x, y = (torch.full((size, 3), torch.nan, device=backend) for _ in range(2))
    x[0], x[1] = 0, torch.inf
    y[0], y[2], y[3] = -torch.inf, 2, 1
    for dist, idx, *count in (knn(x, y, 3), radius_neighbors(x, y, math.inf, 3)):
        assert idx[:3].tolist() == [[3, 2, -1], [-1] * 3, [-1] * 3]
        assert dist[0].tolist() == [3, 12, 0]
        assert dist[1:].isnan().all()
        assert all(used.sum() == used[0] == 2 for used in count)
    dist, idx, count = radius_neighbors(x, y, math.inf, 3, order="index")
    assert idx[:3].tolist() == [[2, 3, -1], [-1] * 3, [-1] * 3]
    assert dist[1:].isnan().all()
    assert count.sum() == count[0] == 2


def test_one_neighbour_is_the_nearest(backend):
    x, y = (on_a_grid(2, size, 3).to(backend) for size in (300, 2500))
    assert_same(tuple(r[..., 0] for r in knn(x, y, 1)), tuple(nearest_neighbor(x, y)))


@each_question(0.6)
@pytest.mark.parametrize("dims", [3, 7])
def test_ragged_batches(backend, question, dims):
    sizes = [(0, 5), (5, 0), (0, 0), (1, 1), (33, 2049), (2100, 31), (129, 1025), (3, 4), (0, 0)]
    xs, ys = (
        [on_a_grid(size, dims, cells=6).to(backend) for size in side]
        for side in zip(*sizes, strict=True)
    )
    xs[1][2] = xs[4][7] = ys[4][0] = ys[7][3] = torch.nan
    for targets in (ys, xs):
        assert_padded_is_exact(xs, targets, 6, question)
        assert_packed_is_exact(xs, targets, 6, question)


@each_question(0.1)
def test_one_large_cloud_among_many_tiny_ones(device, question):
    sizes = [*torch.randint(12, (700,)).tolist(), 33_000, *torch.randint(12, (300,)).tolist()]
    xs, ys = (list(torch.rand(sum(sizes), 3).to(device).split(sizes)) for _ in range(2))
    checked = [*range(0, len(sizes), 50), 699, 701]
    assert_packed_is_exact(xs, ys, 8, question, checked)
    assert_packed_is_exact(xs, xs, 8, question, checked)


def test_one_tensor_that_the_two_sides_cut_differently(device):
    x = on_a_grid(2, 1500, 3).to(device)
    lengths = torch.tensor([[1500, 40], [300, 1400]], device=device)
    offsets = torch.tensor([[0, 1000, 3000], [0, 2500, 3000]], device=device)
    for cloud, options in [
        (x, {"x_lengths": lengths[0], "y_lengths": lengths[1]}),
        (x, {"y_lengths": lengths[1]}),
        (x.flatten(0, 1), {"x_offsets": offsets[0], "y_offsets": offsets[1]}),
    ]:
        assert_same(search(cloud, cloud, 4, **options), search(cloud, cloud.clone(), 4, **options))


@given(
    sizes=st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 200) | st.integers(1000, 2500)),
        min_size=1,
        max_size=4,
    ),
    dims=st.integers(1, 8),
    cells=st.integers(1, 60),
    k=st.integers(1, 140),
    question=st.sampled_from([q for radius in (0.25, 1, 5) for q in all_questions(radius)]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    seed=st.integers(0, 2**31),
)
def test_random_grids(device, sizes, dims, cells, k, question, dtype, seed):
    torch.manual_seed(seed)
    xs, ys = (
        [on_a_grid(size, dims, cells=cells).to(device, dtype) for size in side]
        for side in zip(*sizes, strict=True)
    )
    assert_padded_is_exact(xs, ys, k, question)
    assert_packed_is_exact(xs, ys, k, question)


def distances_to(x, y, idx, norm):
    difference = torch.where(idx[..., None] >= 0, x[..., None, :] - group(y, idx), 0)
    return difference.abs().sum(-1) if norm == 1 else difference.square().sum(-1)


@each_question(0.5)
@pytest.mark.parametrize(("dims", "k"), [(2, 1), (3, 16), (3, 70), (5, 7), (40, 9)])
@pytest.mark.parametrize("differentiable", [False, True])
def test_gradients_are_those_of_the_distances(device, question, dims, k, differentiable):
    x, y = random_pair(2, 150, 300, dims, device=device)
    lengths = torch.tensor([[150, 99], [5, 300]], device=device)
    for targets in (y, x):
        clouds = x / max(1, dims / 8), targets / max(1, dims / 8)
        options = {"x_lengths": lengths[0], "y_lengths": lengths[1]} if targets is y else {}
        dist, idx, *_ = search(*clouds, k, **question, **options)
        plain = distances_to(*(cloud.double() for cloud in clouds), idx, question.get("norm", 2))
        weights = torch.rand_like(dist)
        expected = torch.autograd.grad(plain, (x, targets), weights, retain_graph=True)
        actual = torch.autograd.grad(dist, (x, targets), weights, create_graph=differentiable)
        for grad, wanted in zip(actual, expected, strict=True):
            assert_near(grad, wanted, 1e-5)


@each_question(0.6)
def test_derivatives_of_a_search_among_the_queries_themselves(device, question):
    def distances(x):
        return search(x, x, 4, x_offsets=offsets, y_offsets=offsets, **question)[0]

    x = torch.rand(9, 3, dtype=torch.float64).to(device).requires_grad_()
    offsets = torch.tensor([0, 3, 3, 9], device=device)
    assert torch.autograd.gradcheck(distances, x, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(distances, x, nondet_tol=1e-12)


@pytest.mark.parametrize("differentiable", [False, True])
def test_unused_slots_and_masked_queries_send_no_gradient(device, differentiable):
    x = on_a_line([1, math.nan], device).requires_grad_()
    y = on_a_line([math.inf, 4], device).requires_grad_()
    dist, _ = knn(x, y, 3)
    weights = torch.tensor([[1, math.nan, math.inf], [0, 0, 0]], device=device)
    grads = torch.autograd.grad(dist, (x, y), weights, create_graph=differentiable)
    assert [grad[:, 0].tolist() for grad in grads] == [[-6, 0], [0, 6]]


@pytest.mark.parametrize(
    ("k", "error", "message"),
    [
        (0, ValueError, "must be 1 or more, got 0"),
        (-3, ValueError, "must be 1 or more, got -3"),
        (2**31, ValueError, r"must be at most \d+ here, got 2147483648"),
        (10**30, ValueError, "must fit in 64 bits"),
        (2.0, TypeError, "must be an int, got float"),
        (None, TypeError, "must be an int, got NoneType"),
    ],
)
def test_a_bad_number_of_neighbours_is_refused(device, k, error, message):
    x = torch.zeros(4, 3, device=device)
    with pytest.raises(error, match=f"^k {message}"):
        knn(x, x, k)
    with pytest.raises(error, match=f"^max_neighbors {message}"):
        radius_neighbors(x, x, 1, k)


def test_other_bad_arguments_are_refused(device):
    x, offsets = torch.zeros(4, 3, device=device), torch.tensor([0, 1, 4], device=device)
    for error, message, options in [
        (ValueError, "radius must be 0 or more, got -1", {"radius": -1}),
        (ValueError, "radius must be 0 or more, got -?nan", {"radius": math.nan}),
        (TypeError, "radius must be a number, got str", {"radius": "1"}),
        (ValueError, "order must be 'nearest' or 'index', got 'a'", {"radius": 1, "order": "a"}),
        (ValueError, "norm must be 1 or 2, got 0", {"norm": 0}),
        (ValueError, "got x_offsets without y_offsets", {"x_offsets": offsets}),
        (ValueError, "got y_offsets without x_offsets", {"y_offsets": offsets}),
        (
            ValueError,
            r"y_offsets must have shape \(3,\), got \(2,\)",
            {"x_offsets": offsets, "y_offsets": offsets[::2]},
        ),
        (
            ValueError,
            r"x_offsets must have shape \(B \+ 1,\), got \(0,\)",
            {"x_offsets": offsets[:0], "y_offsets": offsets[:0]},
        ),
    ]:
        with pytest.raises(error, match=message):
            search(x, x, 2, **options)
    with pytest.raises(ValueError, match=r"x must have shape \(total, D\) beside x_offsets"):
        knn(x[None], x[None], 2, x_offsets=offsets, y_offsets=offsets)
    with pytest.raises(ValueError, match="k times the number of queries must be at most"):
        knn(x[:1].expand(2**21, 3), x, 2**20)


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize("offsets", [[0, 9, 5], [0, 2, 6]], ids=["falling", "late end"])
def test_bad_offsets_trip_a_device_assertion(offsets):
    assert_trips_on_the_gpu(
        f"x, o = torch.rand(5, 3), torch.tensor({offsets}); knn(x, x, 2, x_offsets=o, y_offsets=o)",
        "offsets must rise",
    )


@pytest.mark.cuda
@pytest.mark.slow
def test_results_above_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")
    x, y = torch.rand(2**25 + 3, 3, device="cuda"), torch.rand(200, 3, device="cuda")
    assert_rows([result[-500:] for result in knn(x, y, 64)], x[-500:], y, 64, {})
