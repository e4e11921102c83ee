"""A `NeighborIndex` as an object. test_neighbors.py asks one for every result that it checks."""

import copy
import io
from functools import partial

import pytest
import torch
from support import Recorder, assert_near, assert_same, random_pair

from pointops import NeighborIndex, knn, nearest_neighbor, radius_neighbors

SEARCHES = pytest.mark.parametrize(
    "search",
    [nearest_neighbor, partial(knn, k=5), partial(radius_neighbors, radius=0.3, max_neighbors=5)],
    ids=["nearest_neighbor", "knn", "radius_neighbors"],
)


def with_gradients(search, x, targets, y):
    found = search(x, targets)
    return tuple(found), torch.autograd.grad(found.dist.square().sum(), (x, y))


def assert_agree(actual, expected):
    assert_same(actual[0], expected[0])
    for grad, wanted in zip(actual[1], expected[1], strict=True):
        assert_near(grad, wanted, 1e-5)


@SEARCHES
@pytest.mark.parametrize("dims", [2, 3, 6, 9])
def test_one_index_serves_many_searches_and_backward_passes(device, dtype, search, dims):
    _, y = random_pair(2, 1, 1100, dims, device=device, dtype=dtype)
    index = NeighborIndex(y)
    for x in (*random_pair(2, 3, 2100, dims, device=device, dtype=dtype), y):
        assert_agree(with_gradients(search, x, index, y), with_gradients(search, x, y, y))


@SEARCHES
def test_a_search_gets_the_bvh_that_was_built(device, search):
    x, y = random_pair(1, 5, 5, device=device)
    index = NeighborIndex(y)
    with Recorder() as recorder:
        search(x, index)
    [(_, arguments)] = recorder.calls
    assert any(argument is index._bvh for argument in arguments)


@SEARCHES
def test_it_answers_for_the_points_as_they_were(device, search):
    x, y = random_pair(2, 50, 1100, device=device)
    lengths = torch.tensor([1100, 700], device=device)
    expected = with_gradients(partial(search, y_lengths=lengths), x, y, x)
    index = NeighborIndex(y, lengths=lengths)
    with torch.no_grad():
        y.mul_(-3)
        lengths.fill_(2)
    assert_agree(with_gradients(search, x, index, x), expected)


@SEARCHES
def test_training_y_through_a_stale_index_is_an_error(device, search):
    x, y = random_pair(2, 5, 40, device=device)
    index = NeighborIndex(y)
    search(x, index).dist.sum().backward()
    torch.optim.SGD([y], lr=0.1).step()
    with pytest.raises(RuntimeError, match="y has changed since its NeighborIndex was built"):
        search(x, index).dist.sum().backward()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_change_that_autograd_does_not_see_is_an_error_too(dtype):
    x, y = random_pair(2, 5, 40, dtype=dtype)
    y.data[0, 0] = torch.nan
    index = NeighborIndex(y)
    knn(x, index, 2).dist.sum().backward()
    y.data -= y.grad
    with pytest.raises(RuntimeError, match="y has changed"):
        knn(x, index, 2).dist.sum().backward()


@SEARCHES
def test_an_index_built_without_gradients_still_trains_the_queries(device, search):
    x, y = random_pair(1, 50, 60, device=device)
    with torch.no_grad():
        index = NeighborIndex(y)
    assert_agree(with_gradients(search, x, index, x), with_gradients(search, x, y.detach(), x))


def saved_and_loaded(index, device):
    file = io.BytesIO()
    torch.save(index, file)
    file.seek(0)
    return torch.load(file, map_location=device, weights_only=False)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_pickles_and_copies(device, requires_grad):
    x, y = torch.rand(50, 3), torch.rand(3000, 3, requires_grad=requires_grad)
    x_offsets, y_offsets = torch.tensor([[0, 20, 50], [0, 2900, 3000]])
    expected = tuple(knn(x, y, 4, x_offsets=x_offsets, y_offsets=y_offsets))
    index = NeighborIndex(y.to(device), offsets=y_offsets.to(device))
    for twin, where in [
        (saved_and_loaded(index, device), device),
        (saved_and_loaded(index, "cpu"), "cpu"),
        (copy.deepcopy(index), device),
    ]:
        found = knn(x.to(where), twin, 4, x_offsets=x_offsets.to(where))
        assert_same(tuple(result.cpu() for result in found), expected)


@SEARCHES
def test_an_index_may_be_passed_into_compiled_code(device, search):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x, index: search(x, index), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for stance, sizes in [("default", (2, 21, 300)), ("fail_on_recompile", (4, 34, 1100))]:
        x, y = random_pair(*sizes, device=device)
        with torch.compiler.set_stance(stance):
            actual = with_gradients(compiled, x, NeighborIndex(y), y)
        assert_agree(actual, with_gradients(search, x, y, y))


def test_bad_arguments_are_refused(device):
    y, lengths = torch.zeros(2, 4, 3, device=device), torch.tensor([1, 4], device=device)
    index, packed = NeighborIndex(y), NeighborIndex(y[0], offsets=lengths * lengths.new([0, 1]))
    for error, message, call in [
        (TypeError, "y must be a tensor, got NeighborIndex", lambda: NeighborIndex(index)),
        (ValueError, r"y must have shape \(B, N, D\)", lambda: NeighborIndex(y[0, 0])),
        (ValueError, "got both", lambda: NeighborIndex(y[0], lengths=lengths, offsets=lengths)),
        (ValueError, "y_lengths must be None", lambda: knn(y, index, 1, y_lengths=lengths)),
        (ValueError, "y_offsets must be None", lambda: knn(y, index, 1, y_offsets=lengths)),
        (ValueError, "both be packed or neither", lambda: knn(y[0], packed, 1)),
        (ValueError, "same batch size", lambda: knn(y[:1], index, 1)),
        (TypeError, "same dtype", lambda: knn(y.double(), index, 1)),
        (TypeError, "x must be a tensor, got NeighborIndex", lambda: knn(index, y, 1)),
    ]:
        with pytest.raises(error, match=message):
            call()
