import hypothesis
import pytest
import torch
from hypothesis import strategies
from scipy.optimize import linear_sum_assignment
from support import assert_near, assert_same, assert_trips_on_the_gpu, random_pair, reference
from support.hard_pairs import hard_pairs

from benchmarks.data import Data
from pointops import certified_emd, certified_match, certified_transport

EITHER_COST = pytest.mark.parametrize("squared", [True, False])


def assert_certified(x, y, squared=True, tolerance=0.01):
    """Checks one unbatched pair against the optimum."""
    found = certified_match(x, y, squared=squared, tolerance=tolerance)
    table = reference.distances(x.detach().cpu(), y.detach().cpu())
    table = table if squared else table.sqrt()
    optimum = table[linear_sum_assignment(table)].mean().item()
    partners = found.assignment.cpu()
    cost, bound = found.cost.item(), found.lower_bound.item()
    rounding = 1 + 8 * torch.finfo(x.dtype).eps

    assert sorted(partners.tolist()) == list(range(len(x)))
    assert cost == pytest.approx(table[range(len(x)), partners].mean().item(), rounding - 1, 0)
    assert bound <= optimum * rounding
    assert cost <= (1 + tolerance) * bound
    assert found.converged


def test_it_beats_the_greedy_matching(backend, dtype):
    x, y = torch.tensor([[[0], [3]], [[2], [5]]], device=backend, dtype=dtype)
    found = certified_match(x, y, squared=False)
    assert found.cost.item() == 2
    assert found.assignment.tolist() == [0, 1]


@EITHER_COST
@pytest.mark.parametrize("size", [1, 2, 3, 5, 16, 17, 31, 32, 33, 100, 131, 1103])
def test_sizes(backend, dtype, squared, size):
    x, y = random_pair(1, size, size, device=backend, dtype=dtype)
    assert_certified(x[0], y[0], squared)


@EITHER_COST
@pytest.mark.parametrize("dims", [1, 2, 4, 5, 70])
def test_dimensions(backend, squared, dims):
    x, y = random_pair(1, 300, 300, dims, device=backend)
    assert_certified(x[0], y[0] * 0.7, squared)


@EITHER_COST
@pytest.mark.parametrize("tolerance", [0.01, 1e-4])
@pytest.mark.parametrize("kind", hard_pairs(7))
def test_hard_pairs(device, dtype, squared, tolerance, kind):
    x, y = hard_pairs(600)[kind]
    assert_certified(x.to(device, dtype), y.to(device, dtype), squared, tolerance)


@EITHER_COST
@pytest.mark.parametrize("prediction", ["near", "other", "blob"])
def test_surfaces(device, squared, prediction):
    x, y = Data(None).shape_pair(1, 1024, prediction)
    assert_certified(x[0].to(device), y[0].to(device), squared)


@EITHER_COST
def test_a_blob_against_a_thin_rod(device, squared):
    """Far more objects are nearly as good than a bidder has candidates."""
    x, y = torch.randn(700, 3) / 20, torch.rand(700, 3) * torch.tensor([1, 0.01, 0.001])
    assert_certified(x.to(device), y.to(device), squared)


@EITHER_COST
def test_scans(device, squared):
    x, y = Data(None).scan_samples(1024)
    assert_certified(x[0].to(device), y[0].to(device), squared)


@hypothesis.given(
    size=strategies.integers(1, 150),
    dims=strategies.integers(1, 6),
    scales=strategies.tuples(*[strategies.sampled_from([0, 1e-6, 0.1, 1, 1, 1e5])] * 2),
    steps=strategies.sampled_from([1, 4, 2**20]),
    squared=strategies.booleans(),
    tolerance=strategies.sampled_from([1e-4, 0.01, 3]),
)
def test_any_pair(device, size, dims, scales, steps, squared, tolerance):
    torch.manual_seed(size)
    x, y = ((torch.randn(size, dims) * steps).round() / steps * scale for scale in scales)
    assert_certified(x.to(device), y.to(device), squared, tolerance)


@EITHER_COST
@pytest.mark.parametrize("distinct", [1, 5, 2000])
def test_a_cloud_against_its_shuffle_costs_nothing(device, squared, distinct):
    x = torch.rand(distinct, 3)[torch.arange(2000) % distinct].to(device)
    y = x[torch.randperm(2000)]
    found = certified_match(x, y, squared=squared)
    assert (found.cost, found.lower_bound, found.converged) == (0, 0, True)
    assert_same(y[found.assignment], x)


def test_duplicates_beside_a_tiny_gap(device):
    x, y = torch.tensor([[[0], [0], [1]], [[1], [0], [1e-12]]], device=device)
    assert_certified(x, y)


@pytest.mark.parametrize("scale", [1e-30, 1.5e-22, 1e-21, 1e30])
@pytest.mark.parametrize("size", [3, 100])
def test_scales_whose_squares_leave_float32(device, scale, size):
    torch.manual_seed(359)
    x, y = (torch.rand(2, size, 3) * scale).to(device)
    assert_certified(x, y, squared=False)


@EITHER_COST
@pytest.mark.parametrize("power", [-1000, -535, -400, 400, 1000])
def test_scales_whose_squares_leave_float64(device, squared, power):
    x, y = random_pair(1, 100, 100, device=device, dtype=torch.float64)
    expected = certified_match(x, y, squared=squared)
    scale = x.new_tensor(2.0**power)
    found = certified_match(x * scale, y * scale, squared=squared)
    gaps = (x - y.take_along_dim(found.assignment[..., None], 1)).norm(dim=2)
    cost = (gaps.square() if squared else gaps).mean()
    assert found.converged
    assert expected.lower_bound <= cost <= 1.01 * expected.cost
    if not squared or abs(power) < 500:
        unscaled = found.cost / scale / (scale if squared else 1)
        assert_near(unscaled[0], cost, 1e-14)
        assert_near(*(torch.autograd.grad(value, x)[0] for value in (unscaled, cost)), 1e-14)


def test_differences_beyond_float64_cost_infinity(device):
    x = torch.full((100, 3), 1e308, device=device, dtype=torch.float64)
    found = certified_match(x, -x)
    assert (found.cost, found.lower_bound, found.converged) == (torch.inf, torch.inf, True)
    assert found.assignment.unique().tolist() == list(range(100))


def test_a_tolerance_below_rounding_still_ends_with_a_matching(device, dtype):
    x, y = torch.rand(2, 200, 3, device=device, dtype=dtype)
    found = certified_match(x, y, tolerance=1e-30)
    assert found.converged == (found.cost == found.lower_bound)
    assert found.assignment.unique().tolist() == list(range(200))
    assert_near(found.cost, found.lower_bound, 1e-6)


@pytest.mark.cuda
@pytest.mark.parametrize("size", [2048, 3001, 5500])
def test_each_device_bounds_the_cost_that_the_other_finds(size):
    x, y = Data(None).shape_pair(3, size, "other")
    on_cpu, on_gpu = certified_match(x, y), certified_match(x.cuda(), y.cuda())
    assert on_gpu.converged.all()
    assert (on_gpu.lower_bound.cpu() <= on_cpu.cost).all()
    assert (on_cpu.lower_bound <= on_gpu.cost.cpu()).all()
    assert_same(certified_match(x.cuda(), y.cuda()), on_gpu)


@EITHER_COST
def test_gradients_hold_the_assignment_fixed(device, squared):
    x, y = random_pair(3, 50, 50, device=device)
    found = certified_match(x, y, squared=squared)
    gaps = (x - y.take_along_dim(found.assignment[..., None], 1)).norm(dim=2)
    expected = (gaps.square() if squared else gaps).mean()
    loss = certified_emd(x, y, squared=squared)
    assert_near(loss, expected, 1e-6)
    assert not found.lower_bound.requires_grad
    torch.testing.assert_close(*(torch.autograd.grad(v, (x, y)) for v in (loss, expected)))


@EITHER_COST
@pytest.mark.parametrize("capacity", [1000, 8200])
def test_pairs_that_the_auction_leaves_get_whole_results(device, squared, capacity):
    """Plain, zero-padded, clustered, not finite and empty pairs in one batch."""
    x, y = torch.rand(2, 5, capacity, 3, device=device)
    x[1, 300:] = y[1, 400:] = 0
    x[2], y[2] = (cloud[2] * 1e-3 + 10 * torch.randint_like(cloud[2], 2) for cloud in (x, y))
    x[3, 5] = torch.nan
    lengths = [1000, 900, 999, 10, 0]
    x, y = x.requires_grad_(), y.requires_grad_()
    found = certified_match(x, y, lengths=torch.tensor(lengths, device=device), squared=squared)
    grads = torch.autograd.grad(found.cost.sum(), (x, y))
    assert found.converged.tolist() == [True, True, True, False, True]
    assert (found.assignment[3:] == -1).all()
    assert all(grad[3, :10].isnan().all() and not grad[3, 10:].any() for grad in grads)
    for pair, size in enumerate(lengths[:3]):
        assert found.assignment[pair, :size].unique().tolist() == list(range(size))
        assert (found.assignment[pair, size:] == -1).all()
        gaps = (x[pair, :size] - y[pair, found.assignment[pair, :size]]).norm(dim=1)
        cost = (gaps.square() if squared else gaps).mean()
        assert_near(found.cost[pair], cost, 1e-6)
        for grad, expected in zip(grads, torch.autograd.grad(cost, (x, y)), strict=True):
            assert_near(grad[pair], expected[pair], 1e-6)


def test_ragged_pairs_are_solved_as_if_alone(device):
    x, y = torch.rand(2, 4, 70, 3, device=device)
    lengths = torch.tensor([70, 0, 1, 45], device=device)
    padding = torch.arange(70, device=device) >= lengths[:, None]
    x, y = (cloud.masked_fill(padding[..., None], torch.nan).requires_grad_() for cloud in (x, y))
    found = certified_match(x, y, lengths=lengths)
    assert found.converged.all()
    assert_same(found.assignment == -1, padding)
    assert (found.cost[1], found.lower_bound[1]) == (0, 0)
    for pair, length in [(0, 70), (2, 1), (3, 45)]:
        alone = certified_match(x[pair, :length], y[pair, :length])
        assert found.lower_bound[pair] <= alone.cost <= found.cost[pair] * 1.01
    loss = certified_emd(x, y, lengths=lengths)
    assert_near(loss, found.cost.sum() / 4, 1e-6)
    for grad in torch.autograd.grad(loss, (x, y)):
        assert_same(grad.any(2), ~padding)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_pair_has_no_matching(device, value):
    x, y = torch.rand(2, 2, 40, 3, device=device)
    y[0, 7, 1] = value
    found = certified_match(x, y)
    assert found.converged.tolist() == [False, True]
    assert found.lower_bound.isnan().tolist() == [True, False]
    assert (found.assignment[0] == -1).all()


@EITHER_COST
def test_zero_padding_in_a_ragged_batch(device, dtype, squared):
    """On the CPU the second pair goes to the transport solver, whose plan must be a matching."""
    x, y = torch.rand(2, 2, 2600, 3, device=device, dtype=dtype)
    x[:, 300:] = y[:, 300:] = 0
    lengths = torch.tensor([200, 2500], device=device)
    found = certified_match(x.requires_grad_(), y, lengths=lengths, squared=squared)
    partners = found.assignment[1, :2500]
    assert found.converged.all()
    assert sorted(partners.tolist()) == list(range(2500))
    assert (found.assignment[1, 2500:] == -1).all()
    gaps = (x[1, :2500] - y[1, partners]).square().sum(1)
    cost = (gaps if squared else reference.root(gaps)).mean()
    torch.testing.assert_close(found.cost[1], cost)
    torch.testing.assert_close(*(torch.autograd.grad(v, x) for v in (found.cost[1], cost)))
    plan = certified_transport(x[1, :2500], y[1, :2500], squared=squared)
    assert plan.lower_bound <= cost <= 1.01 * found.lower_bound[1] <= 1.01 * plan.cost


def test_a_matching_needs_equal_sizes(device):
    x = torch.rand(2, 9, 3, device=device)
    with pytest.raises(ValueError, match=r"equal size, got 9 and 8 points.*certified_transport"):
        certified_match(x, x[:, :8])


@pytest.mark.parametrize("call", [certified_match, certified_emd])
def test_bad_arguments(call, device):
    x = torch.rand(2, 9, 3, device=device)
    for tolerance in (0, -0.1, torch.nan, torch.inf):
        with pytest.raises(ValueError, match="tolerance must be positive and finite, got"):
            call(x, x, tolerance=tolerance)
    with pytest.raises(ValueError, match=r"^lengths must lie in \[0, 9\], got 10"):
        call(x.cpu(), x.cpu(), lengths=torch.tensor([3, 10]))
    with pytest.raises(ValueError, match="at most 1048576 points in a cloud, got 1048577"):
        call(*[x[0, :1].expand(2**20 + 1, 3)] * 2)


@pytest.mark.cuda
@pytest.mark.slow
def test_lengths_out_of_range_trip_a_device_assertion():
    assert_trips_on_the_gpu(
        "certified_emd(*torch.rand(2, 1, 5, 7), lengths=torch.tensor([6]))",
        "a length must lie between 0 and its cloud's size",
    )
