"""Reductions and softmaxes over neighbours, indices and offsets."""

import pytest
import torch
from support import assert_near, assert_same, assert_trips_on_the_gpu
from support import reductions_reference as reference

import pointops

REDUCTIONS = ["sum", "mean", "max", "min"]
EXTREMES = ["max", "min"]

# Empty groups, tiny ones, and some that cross the pieces and tiles of both devices.
LENGTHS = torch.tensor([0, 1, 2, 0, 0, 7, 8, 9, 255, 256, 257, 1, 1, 5000, 3, 600, 0])


def by_index(device):
    index = torch.cat([torch.full((99,), -1), torch.repeat_interleave(LENGTHS)])
    index = index[torch.randperm(len(index))]
    arguments = (index.to(device), len(LENGTHS))
    return pointops.scatter_reduce, arguments, len(index), reference.by_index(index, len(LENGTHS))


def by_offsets(device):
    offsets = torch.nn.functional.pad(LENGTHS.cumsum(0), (1, 0))
    total = int(offsets[-1])
    return pointops.segment_reduce, (offsets.to(device),), total, reference.by_offsets(offsets)


def by_neighbors(device, slots=27):
    idx = torch.randint(-40, 50, (9, slots)).clamp(min=-1)
    idx[2], idx[3, :300] = -1, -1
    return pointops.group_reduce, (idx.to(device),), 50, reference.by_query(idx)


def by_many_neighbors(device):
    return by_neighbors(device, slots=700)


groupings = pytest.mark.parametrize(
    "grouping", [by_index, by_offsets, by_neighbors, by_many_neighbors]
)


def with_gradient(function, features):
    features = features.detach().requires_grad_()
    result = function(features)
    weights = torch.arange(result.numel()).view(result.shape) % 5 + 1
    return result, *torch.autograd.grad(result, features, weights.to(result))


@groupings
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("channels", [3, 85])
def test_values_and_gradients_equal_a_loop(backend, grouping, reduce, channels):
    function, arguments, total, groups = grouping(backend)
    features = torch.randint(-9, 9, (total, channels)).float()  # With many ties.
    actual = with_gradient(lambda x: function(x, *arguments, reduce), features.to(backend))
    expected = with_gradient(lambda x: reference.reduce_groups(x, groups, reduce)[0], features)
    for found, wanted in zip(actual, expected, strict=True):
        assert_near(found, wanted, 1e-6 if reduce == "mean" else 0)


@groupings
@pytest.mark.parametrize("reduce", EXTREMES)
def test_nan_wins_and_infinities_are_values(device, grouping, reduce):
    function, arguments, total, groups = grouping(device)
    features = torch.randint(-3, 3, (total, 8)).float()
    features[:, 0], features[:, 1], features[:, 2] = torch.inf, -torch.inf, torch.nan
    features[::17, 3], features[::2, 4], features[1::2, 4] = torch.nan, -0.0, 0.0
    values, rows = function(features.to(device), *arguments, reduce, return_index=True)
    assert_same((values.cpu(), rows.cpu()), reference.reduce_groups(features, groups, reduce))
    assert_same(function(features.to(device), *arguments, reduce), values)  # Without the winners.


@groupings
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64, torch.bool])
def test_integers_are_exact(device, grouping, dtype):
    function, arguments, total, groups = grouping(device)
    features = torch.randint(-(2**62), 2**62, (total, 3))
    features[:, 0] = -(2**63)
    features = (features > 0) if dtype == torch.bool else features.to(dtype)
    for reduce in EXTREMES if dtype == torch.bool else ["sum", *EXTREMES]:
        found = function(features.to(device), *arguments, reduce)
        assert_same(found.cpu(), reference.reduce_groups(features, groups, reduce)[0])
    with pytest.raises(TypeError, match=r"features.*mean"):
        function(features.to(device), *arguments, "mean")


@pytest.mark.parametrize("grouping", [by_index, by_offsets])
@pytest.mark.parametrize("channels", [1, 8])
def test_softmax_equals_a_loop(backend, grouping, channels):
    function, arguments, total, groups = grouping(backend)
    softmax = getattr(pointops, function.__name__.replace("reduce", "softmax"))
    features = 3 * torch.randn(total, channels) + 1000
    features[torch.cat([rows[1::3] for rows in groups])] = -torch.inf  # As a mask.
    actual = with_gradient(lambda x: softmax(x, *arguments), features.to(backend))
    expected = with_gradient(lambda x: reference.softmax_groups(x, groups), features.double())
    for found, wanted in zip(actual, expected, strict=True):
        assert_near(found, wanted, 1e-5)
    assert not actual[0][features.isinf()].any()


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_a_million_halves_sum_and_count_correctly(device, half):
    total = 2**20
    values = torch.full((total, 1), 2.0**-6, dtype=half, device=device)
    index = torch.zeros(total, dtype=torch.int64, device=device)
    offsets = torch.tensor([0, total], device=device)
    for reduce, expected in [("sum", 2.0**14), ("mean", 2.0**-6)]:
        assert pointops.scatter_reduce(values, index, 1, reduce).item() == expected
        assert pointops.segment_reduce(values, offsets, reduce).item() == expected
        assert pointops.group_reduce(values, index[None], reduce).item() == expected
    assert (pointops.segment_softmax(values, offsets) == 1 / total).all()


def test_a_long_float32_sum_stays_precise(device):
    values = torch.full((3_000_000,), 0.1, device=device)
    found = pointops.segment_reduce(values, torch.tensor([0, len(values)], device=device), "sum")
    assert_near(found, values.double().sum()[None], 4e-6)


@pytest.mark.parametrize("size", [3, 30_000, 1_000_000])
@pytest.mark.parametrize("channels", [3, pytest.param(64, marks=pytest.mark.cuda)])
def test_large_sums_are_right_and_repeat_outside_deterministic_mode(device, size, channels):
    features = torch.randn(200_000, channels, device=device)
    index = (torch.rand(len(features), device=device) ** 3 * size).long()
    first = pointops.scatter_reduce(features, index, size, "sum")
    expected = first.new_zeros(first.shape, dtype=torch.float64)
    assert_near(first, expected.index_add_(0, index, features.double()), 1e-5)
    assert torch.equal(pointops.scatter_reduce(features, index, size, "sum"), first)


@pytest.mark.parametrize(("total", "size"), [(70_000, 1500), (600_000, 3_000_000), (1_500_000, 99)])
def test_the_lowest_row_wins_however_the_index_is_sorted(device, total, size):
    """The CPU sorts in chunks. CUDA takes two or three passes, or leaves a large index to CUB."""
    index = torch.randint(-1, size, (total,), device=device)
    _, rows = pointops.scatter_reduce(index * 0, index, size, "max", return_index=True)
    numbers = torch.arange(total, device=device)
    expected = index.new_full((size + 1,), -1)
    assert_same(
        rows, expected.scatter_reduce(0, index + 1, numbers, "amin", include_self=False)[1:]
    )


@pytest.mark.cuda
@pytest.mark.slow
def test_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")
    total = 2**21 + 2
    features = torch.zeros(total, 1024, dtype=torch.float16, device="cuda")
    features[-1] = 1
    index = torch.arange(total, device="cuda") // 2
    features.requires_grad_()
    for function in (
        lambda x: pointops.scatter_reduce(x, index, total // 2, "max"),
        lambda x: pointops.group_reduce(x, torch.arange(total, device="cuda").view(-1, 2), "max"),
    ):
        maxima = function(features)
        [grad] = torch.autograd.grad(maxima, features, maxima.detach())
        assert torch.equal(grad, features)
    shares = pointops.scatter_softmax(features.detach(), index, total // 2)
    assert_near(shares[-2:], features[-2:].softmax(0), 1e-3)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_a_repeated_neighbour_counts_as_often_as_it_comes(device, deterministic, reduce):
    features = torch.ones(2, 3, 4, device=device)
    idx = torch.tensor([[[1, 1, 0, -1]], [[2, 0, 2, 2]]], device=device)
    _, grad = with_gradient(lambda x: pointops.group_reduce(x, idx, reduce)[..., 0], features)
    expected = {"sum": [[1, 2, 0], [2, 0, 6]], "mean": [[1 / 3, 2 / 3, 0], [0.5, 0, 1.5]]}
    assert_near(grad[..., 0], torch.tensor(expected.get(reduce, [[0, 1, 0], [0, 0, 2]])), 1e-6)


def test_an_extreme_under_vmap_has_a_gradient(device):
    """There `requires_grad` is false, though the winners are needed."""
    features = torch.tensor([[1.0, 2], [4, 3]], device=device, requires_grad=True)
    offsets = torch.tensor([0, 2], device=device)
    torch.vmap(lambda rows: pointops.segment_reduce(rows, offsets, "max"))(
        features
    ).sum().backward()
    assert features.grad.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_second_derivatives(device, reduce):
    features = torch.randn(6, 2, dtype=torch.float64, device=device, requires_grad=True)
    index = torch.tensor([2, 0, -1, 2, 2, 0], device=device)
    for function in (
        lambda x: pointops.scatter_reduce(x, index, 4, reduce),
        lambda x: pointops.group_reduce(x, index.view(2, 3), reduce),
    ):
        assert torch.autograd.gradgradcheck(function, features, nondet_tol=1e-12)


ROWS = torch.ones(3, 2)
INDEX = torch.tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pointops.scatter_reduce(ROWS, INDEX, 1, "sum"), r"index must lie in \[-1, 0\]"),
        (lambda: pointops.scatter_softmax(ROWS, INDEX - 2, 2), "index must lie"),
        (lambda: pointops.scatter_reduce(ROWS, INDEX, -1, "sum"), "size must lie"),
        (lambda: pointops.scatter_reduce(ROWS, INDEX, 10**12, "sum"), "size must lie"),
        (lambda: pointops.scatter_softmax(torch.ones(3, 10**4), INDEX, 10**9), "size must leave"),
        (lambda: pointops.scatter_reduce(ROWS, INDEX, 2, "amax"), "reduce must be"),
        (lambda: pointops.scatter_reduce(ROWS, INDEX[:2], 2, "sum"), "index must have shape"),
        (lambda: pointops.segment_reduce(ROWS, INDEX, "sum"), "offsets must rise"),
        (lambda: pointops.segment_softmax(ROWS, INDEX[:0]), "offsets must have shape"),
        (lambda: pointops.group_reduce(ROWS, INDEX + 2, "max"), "idx must lie"),
        (lambda: pointops.group_reduce(ROWS, INDEX, "sum", return_index=True), "return_index"),
    ],
)
def test_bad_values_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("scatter_reduce(torch.ones(2), torch.tensor([0, 2]), 2, 'max')", "must lie between"),
        ("group_reduce(torch.ones(2, 1), torch.tensor([0, 2]), 'max')", "must lie between"),
        ("segment_reduce(torch.ones(2), torch.tensor([0, 3, 2]), 'sum')", "offsets must rise"),
    ],
)
def test_bad_values_trip_on_the_gpu(statement, message):
    assert_trips_on_the_gpu(statement, message)
