import math

import hypothesis
import pytest
import torch
from hypothesis import strategies
from support import assert_near, assert_same, assert_trips_on_the_gpu, random_pair
from support.hard_pairs import clustered, hard_pairs
from support.transport_optimum import assert_certified
from support.transport_reference import assert_plan, assert_proof, cost_table, shares

from benchmarks.data import Data
from pointops import certified_emd, certified_match, certified_transport
from pointops.metrics import generative_scores, pairwise

EITHER_COST = pytest.mark.parametrize("squared", [True, False])


def random_weights(size, kind):
    uniform = torch.rand(size)
    weights = {
        "equal": torch.ones(size),
        "mild": 20**uniform,
        "a range of 1e30": 1e30 ** (uniform - 0.5),
        "mostly zero": uniform * (torch.rand(size) < 0.2),
        "one heavy": uniform * 1e-7,
    }[kind]
    return weights.index_fill(0, torch.randint(size, (1,)), 1)


WEIGHTS = ["equal", "mild", "a range of 1e30", "mostly zero", "one heavy"]


def test_the_middle_point_is_shared(backend, dtype):
    x, y = (torch.tensor(v, device=backend, dtype=dtype) for v in ([[0], [1], [2]], [[0], [2]]))
    found = certified_transport(x, y)
    plan = torch.zeros(3, 2, dtype=torch.float64, device=backend)
    plan.index_put_((found.source, found.target), found.mass, accumulate=True)
    assert (6 * plan).tolist() == [[2, 0], [1, 1], [0, 2]]
    assert found.cost.item() == pytest.approx(1 / 3)
    assert found.mass.shape == (15,)
    assert [part.dtype for part in found[:2]] == [dtype] * 2


@EITHER_COST
@pytest.mark.parametrize(
    ("n", "m"), [(1, 1), (1, 3000), (3000, 1), (2, 3), (31, 33), (32, 64), (7, 1100), (499, 701)]
)
def test_sizes(backend, squared, n, m):
    x, y = random_pair(1, n, m, device=backend)
    assert_certified(x[0], y[0], squared=squared)


@EITHER_COST
@pytest.mark.parametrize("dims", [1, 2, 4, 5, 70])
def test_dimensions(backend, squared, dims):
    x, y = random_pair(1, 300, 211, dims, device=backend)
    assert_certified(x[0], y[0] * 0.7, squared=squared)


@EITHER_COST
@pytest.mark.parametrize("x_kind", WEIGHTS)
@pytest.mark.parametrize("y_kind", WEIGHTS[1:])
def test_weights(device, squared, x_kind, y_kind):
    inputs = torch.rand(300, 3), torch.rand(257, 3)
    inputs += random_weights(300, x_kind), random_weights(257, y_kind)
    assert_certified(*(part.to(device) for part in inputs), squared)


@EITHER_COST
@pytest.mark.parametrize(("left_out", "tolerance"), [(0, 0.01), (0, 1e-4), (83, 0.01)])
@pytest.mark.parametrize("kind", hard_pairs(7))
def test_hard_pairs(device, squared, left_out, tolerance, kind):
    x, y = hard_pairs(400)[kind]
    assert_certified(x.to(device), y[left_out:].to(device), None, None, squared, tolerance)


@EITHER_COST
@pytest.mark.parametrize("prediction", ["near", "other", "blob"])
def test_surfaces(device, squared, prediction):
    x, y = Data(None).shape_pair(1, 1024, prediction)
    inputs = x[0], y[0, :700], random_weights(1024, "mild"), random_weights(700, "mild")
    assert_certified(*(part.to(device) for part in inputs), squared)


@EITHER_COST
def test_scans(device, squared):
    x, y = Data(None).scan_samples(1024)
    assert_certified(x[0].to(device), y[0, :1001].to(device), squared=squared)


def test_a_bvh_of_three_levels(device):
    x, y = (cloud[0].to(device) for cloud in Data(None).shape_pair(1, 1500))
    assert_certified(x, y[:1201], tolerance=1e-3)


def test_a_bvh_of_four_levels(device):
    x, y = torch.rand(40_000, 2, device=device), torch.rand(50, 2, device=device)
    found = certified_transport(x, y)
    assert found.converged
    assert_proof(found, cost_table(x, y, True), shares(None, len(x)), shares(None, len(y)))


@hypothesis.given(
    sizes=strategies.tuples(*[strategies.integers(1, 150)] * 2),
    dims=strategies.integers(1, 6),
    scales=strategies.tuples(*[strategies.sampled_from([0, 1e-6, 0.1, 1, 1, 1e5])] * 2),
    steps=strategies.sampled_from([1, 4, 2**20]),
    kinds=strategies.tuples(*[strategies.sampled_from([None, *WEIGHTS])] * 2),
    outliers=strategies.sampled_from([0, 0, 1, 5]),
    squared=strategies.booleans(),
    tolerance=strategies.sampled_from([1e-4, 0.01, 3]),
)
def test_any_pair(device, sizes, dims, scales, steps, kinds, outliers, squared, tolerance):
    torch.manual_seed(sizes[0])
    x, y = (
        (torch.randn(size, dims) * steps).round() / steps * scale
        for size, scale in zip(sizes, scales, strict=True)
    )
    x[:outliers] += 1e3
    y[: outliers // 2] += 1e3
    weights = (
        kind and random_weights(size, kind).to(device)
        for size, kind in zip(sizes, kinds, strict=True)
    )
    assert_certified(x.to(device), y.to(device), *weights, squared, tolerance)


@EITHER_COST
def test_zero_padding_and_unequal_clusters(device, squared):
    x, y = torch.rand(2, 1000, 3, device=device) - 0.5
    x[500:] = y[500:] = 0
    assert_certified(x, y, squared=squared)
    assert_certified(clustered(1000).to(device), clustered(900).to(device), squared=squared)


@EITHER_COST
@pytest.mark.parametrize("distinct", [1, 5, 2000])
def test_a_cloud_against_its_shuffle_costs_nothing(device, squared, distinct):
    x = torch.rand(distinct, 3)[torch.arange(2000) % distinct].to(device)
    order = torch.randperm(2000)
    found = certified_transport(x, x[order], squared=squared)
    assert (found.cost, found.lower_bound, found.converged) == (0, 0, True)


@EITHER_COST
def test_a_weighted_cloud_against_its_shuffle_costs_nothing(device, squared):
    x, weights = torch.rand(500, 3, device=device), random_weights(500, "mild").to(device)
    order = torch.randperm(500)
    found = certified_transport(
        x, x[order], x_weights=weights, y_weights=weights[order], squared=squared
    )
    assert (found.cost, found.lower_bound, found.converged) == (0, 0, True)


@pytest.mark.parametrize("power", [-1000, -400, 400, 1000])
def test_any_scale_of_points_and_of_weights(device, power):
    x, y = random_pair(1, 100, 77, device=device, dtype=torch.float64)
    weights, scale = torch.rand_like(x[..., 0]) + 0.5, 2.0**power
    expected = certified_transport(x, y, x_weights=weights, squared=False)
    found = certified_transport(x * scale, y * scale, x_weights=weights * scale, squared=False)
    assert found.converged
    assert expected.lower_bound <= found.cost / scale <= 1.01 * expected.cost
    [grad] = torch.autograd.grad(found.cost / scale, x)
    assert 0.5 < grad.norm(dim=2).sum() <= 1 + 1e-12


def test_a_tolerance_below_rounding_ends_with_bounds_that_hold(device):
    x, y = torch.rand(2, 200, 3, device=device, dtype=torch.float64)
    found = certified_transport(x, y[:131], tolerance=1e-30)
    assert found.converged == (found.cost == found.lower_bound)
    assert_proof(found, cost_table(x, y[:131], True), shares(None, 200), shares(None, 131))
    assert_near(found.cost, found.lower_bound, 1e-9)


def test_it_bounds_the_matching_of_equal_sizes(device):
    x, y = torch.rand(2, 3, 500, 3, device=device)
    plan, match = certified_transport(x, y), certified_match(x, y)
    assert (plan.lower_bound <= match.cost).all()
    assert (match.lower_bound <= plan.cost).all()


@pytest.mark.cuda
@pytest.mark.parametrize("batch", [1, 3, 300])
def test_each_device_bounds_the_cost_that_the_other_finds(batch):
    inputs = Data(None).weighted_pair(batch, 6000 // batch, 4001 // batch)
    on_cpu = certified_transport(**inputs)
    inputs = {name: value.cuda() for name, value in inputs.items()}
    on_gpu = certified_transport(**inputs)
    assert on_gpu.converged.all()
    assert (on_gpu.lower_bound.cpu() <= on_cpu.cost).all()
    assert (on_cpu.lower_bound <= on_gpu.cost.cpu()).all()
    assert_same(certified_transport(**inputs), on_gpu)


@pytest.mark.cuda
@pytest.mark.parametrize("batch", [2, 40, 150])
def test_a_pair_gets_the_same_bits_from_any_share_of_the_gpu(batch):
    x, y = (torch.rand(batch, size, 3, device="cuda") for size in (1500, 1100))
    alone = certified_transport(x[-1], y[-1])
    assert_same(tuple(result[-1] for result in certified_transport(x, y)), tuple(alone))


@EITHER_COST
def test_gradients_hold_the_plan_fixed(device, squared):
    x, y = random_pair(3, 50, 41, device=device)
    found = certified_transport(x, y, x_weights=torch.rand_like(x[..., 0]), squared=squared)
    starts, ends = (
        cloud.take_along_dim(rows.clamp(min=0)[..., None], 1)
        for cloud, rows in [(x, found.source), (y, found.target)]
    )
    gaps = (starts - ends).norm(dim=2)
    expected = (found.mass * (gaps.square() if squared else gaps)).sum()
    torch.testing.assert_close(
        *(torch.autograd.grad(v, (x, y)) for v in (found.cost.sum(), expected))
    )
    assert [part.requires_grad for part in found] == [True] + [False] * 7


@pytest.mark.parametrize("of_points", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("of_weights", [torch.half, torch.bfloat16, torch.float32, torch.float64])
def test_weights_of_any_floating_type(device, of_points, of_weights):
    x, y = torch.rand(2, 30, 3, device=device).to(of_points)
    weights = (torch.rand(30, device=device) + 0.5).to(of_weights).requires_grad_()
    cost = certified_emd(x, y, x_weights=weights, y_weights=torch.ones(30, device=device))
    doubles = {"x_weights": weights.double(), "y_weights": weights.new_ones(30).double()}
    expected = certified_emd(x, y, **doubles)
    assert cost.dtype == torch.promote_types(of_points, torch.float32)
    assert_same(*((loss, *torch.autograd.grad(loss, weights)) for loss in (cost, expected)))


def test_a_weight_of_zero_has_the_gradient_of_adding_mass(device):
    x, y = (torch.tensor(v, device=device) for v in ([[1.0], [3]], [[0.0]]))
    weights = torch.tensor([2.0, 0], device=device, requires_grad=True)
    certified_transport(x, y, x_weights=weights).cost.backward()
    torch.testing.assert_close(weights.grad.tolist(), [0.0, (9 - 1) / 2])


def test_ragged_pairs_are_solved_as_if_alone(device):
    x, y = torch.rand(4, 70, 3, device=device), torch.rand(4, 50, 3, device=device)
    lengths = torch.tensor([70, 0, 1, 45], device=device)
    padding = torch.arange(70, device=device) >= lengths[:, None]
    weights = torch.rand(4, 70, device=device).masked_fill(padding, -1).requires_grad_()
    x = x.masked_fill(padding[..., None], torch.nan)
    found = certified_transport(x, y, x_weights=weights, x_lengths=lengths)
    assert found.converged.all()
    assert (found.cost[1], found.lower_bound[1], found.source[1].max()) == (0, 0, -1)
    assert not found.x_potential[padding].any()
    for pair, length in [(0, 70), (2, 1), (3, 45)]:
        own = weights[pair, :length]
        assert (
            found.cost[pair] == certified_transport(x[pair, :length], y[pair], x_weights=own).cost
        )
        assert_plan([part[pair] for part in found], shares(own, length), shares(None, 50))
    [grad] = torch.autograd.grad(found.cost.sum(), weights)
    assert not grad[padding].any()


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_non_finite_weight_spoils_its_own_pair_only(device, value):
    x, y = random_pair(2, 40, 30, device=device)
    weights = torch.ones(2, 30, device=device)
    weights[0, 7] = value
    found = certified_transport(x, y, y_weights=weights.requires_grad_())
    assert found.converged.tolist() == [False, True]
    assert (found.source[0] == -1).all()
    for part in *found[:2], *torch.autograd.grad(found.cost.sum(), (x, y, weights)):
        assert part[0].isnan().all()
        assert part[1].isfinite().all()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_certified_emd_is_the_cost(device, reduction):
    x, y = random_pair(3, 40, 30, device=device)
    lengths = torch.tensor([30, 0, 11], device=device)
    weights = torch.rand(3, 30, device=device)
    for clouds, given, passed in [
        ((x, y), {}, {}),
        ((x, y), {"lengths": lengths}, {"x_lengths": lengths, "y_lengths": lengths}),
        ((x[:, :30], y), *[{"y_lengths": lengths}] * 2),
        ((x[:, :30], y), *[{"x_weights": weights, "squared": False, "tolerance": 0.3}] * 2),
    ]:
        costs = certified_transport(*clouds, **passed).cost
        expected = {"mean": costs.mean(), "sum": costs.sum(), "none": costs}[reduction]
        assert_same(certified_emd(*clouds, **given, reduction=reduction), expected)
    assert certified_emd(x[:0], y[:0], reduction=reduction).sum() == 0


@pytest.mark.parametrize("size", [30, 41])
@pytest.mark.parametrize("tolerance", [1e-4, 2])
def test_sets_of_clouds_take_unequal_sizes_and_a_tolerance(device, size, tolerance):
    samples, references = torch.rand(3, 30, 3, device=device), torch.rand(4, size, 3, device=device)
    options = {"distance": "certified_emd", "tolerance": tolerance}
    table = pairwise(samples, references, **options)
    expected = [certified_emd(r, s, tolerance=tolerance) for s in samples for r in references]
    assert_near(table.flatten(), torch.stack(expected), 1e-6)
    mmd = generative_scores(samples, references, **options).mmd
    assert mmd == pytest.approx(table.amin(0).mean().item())


def test_bad_arguments():
    x, y = torch.rand(2, 9, 3), torch.rand(2, 5, 3)
    ones, lengths = torch.ones(2, 9), torch.tensor([3, 4])
    only_last = (torch.arange(9) == 8).float().expand(2, 9)
    for call in certified_transport, certified_emd:
        for error, message, arguments in [
            (ValueError, "x_weights must not be negative, got -1", {"x_weights": -ones}),
            (ValueError, "x_weights must not all be 0", {"x_weights": 0 * ones}),
            (ValueError, "must not all be 0", {"x_weights": only_last, "x_lengths": lengths}),
            (ValueError, r"y_weights must have shape \(2, 5\)", {"y_weights": ones}),
            (TypeError, "x_weights", {"x_weights": ones.long()}),
            (TypeError, "x_weights", {"x_weights": [1.0] * 9}),
            (ValueError, "tolerance must be positive and finite, got 0", {"tolerance": 0}),
        ]:
            with pytest.raises(error, match=message):
                call(x, y, **arguments)
        with pytest.raises(ValueError, match="at most 1048576 points in a cloud, got 1048577"):
            call(x[0, :1].expand(2**20 + 1, 3), y[0])
    with pytest.raises(ValueError, match="lengths is for both clouds"):
        certified_emd(x, y, lengths=lengths, y_lengths=lengths)
    with pytest.raises(ValueError, match="reduction must be 'mean', 'sum' or 'none', got 'max'"):
        certified_emd(x, y, reduction="max")


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize(("weight", "message"), [(-1, "not be negative"), (0, "not all be 0")])
def test_bad_weights_trip_a_device_assertion(weight, message):
    call = f"certified_transport(*torch.rand(2, 5, 3), x_weights={weight} * torch.ones(5))"
    assert_trips_on_the_gpu(call, message)
