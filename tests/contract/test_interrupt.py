"""A signal stops a long call on the CPU. Left alone, each call here would take minutes or more."""

import signal

import pytest
import torch

import pointops

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")


@pytest.fixture
def soon():
    """`soon(handler)` runs a signal handler once the process has worked for a moment."""
    before = signal.getsignal(signal.SIGVTALRM)

    def start(handler):
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)

    yield start
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


def search():
    x = torch.rand(1, 500_000, 16)
    return lambda: pointops.nearest_neighbor(x, x)


def approximate_matching():
    x, y = torch.rand(2, 2, 300_000, 3, requires_grad=True)
    return lambda: pointops.approx_emd(x, y)


def through_the_dispatcher():
    x, y = torch.rand(2, 1, 300_000, 3)
    return lambda: torch.ops.pointops.approx_emd(x, y, None, None, True, "mean", False)


def auction_on_another_thread():
    """The calling thread takes the first pair, and is soon left with nothing to do."""
    x, y = torch.rand(2, 2, 100_000, 16)
    return lambda: pointops.certified_emd(x, y, lengths=torch.tensor([300, 100_000]))


def transport():
    x, y = torch.rand(2, 100_000, 16), torch.rand(2, 90_000, 16)
    return lambda: pointops.certified_transport(x, y)


def sampling():
    x = torch.rand(2, 300_000, 16)
    return lambda: pointops.farthest_points(x, 300_000)


def dense_voxel_query():
    grid = torch.full((1, 40, 400, 400), -1, dtype=torch.int32)
    xyz, coords = torch.zeros(100_000, 3), torch.zeros(100_000, 4, dtype=torch.int32)
    options = {"max_range": (400, 400, 400), "radius": 1, "nsample": 1}
    return lambda: pointops.voxel_query(xyz, grid, xyz, coords, **options)


@pytest.mark.parametrize(
    "prepare",
    [
        search,
        approximate_matching,
        through_the_dispatcher,
        auction_on_another_thread,
        transport,
        sampling,
        dense_voxel_query,
    ],
)
def test_ctrl_c_stops_the_call_and_leaves_the_next_one_alone(soon, prepare):
    x, y = torch.rand(2, 4, 300, 3)
    expected = pointops.approx_emd(x, y)
    call = prepare()
    soon(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        call()
    assert pointops.approx_emd(x, y) == expected


def test_a_handler_that_does_not_raise_lets_the_call_go_on(soon):
    call = approximate_matching()
    handled = []

    def first(*_):
        handled.append(pointops.chamfer_distance(torch.zeros(1, 1), torch.ones(1, 1)).item())
        soon(signal.default_int_handler)

    soon(first)
    with pytest.raises(KeyboardInterrupt):
        call()
    assert handled == [2]
