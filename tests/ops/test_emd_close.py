"""The certified solvers on clouds that are almost the same, where little mass has to move."""

import hypothesis
import pytest
import torch
from hypothesis import strategies
from support.transport_optimum import assert_certified

from benchmarks.data import Data
from pointops import certified_emd, certified_match, certified_transport
from pointops.metrics import pairwise

EITHER_COST = pytest.mark.parametrize("squared", [True, False])


def surface(size):
    return Data(None).shape_pair(1, size)[1][0]


def rings(size):
    """Broken circles, as a LiDAR sees them: a point's neighbours never lie across a gap."""
    angles = torch.rand(size) + 1.3 * torch.randint(4, (size,))
    return torch.view_as_real(torch.polar(2.0 ** torch.randint(4, (size,)), angles))


CLOUDS = {
    "surface": surface,
    "cube": lambda size: torch.rand(size, 3),
    "line": lambda size: torch.rand(size, 1),
    "rings": rings,
    "clusters": lambda size: (
        torch.rand(20, 3)[torch.randint(20, (size,))] + torch.randn(size, 3) / 1e3
    ),
    "duplicates": lambda size: torch.randint(7, (size, 3)).float(),
    "twelve orders": lambda size: torch.randn(size, 3) * 10 ** (torch.rand(size, 1) * 12 - 9),
}
any_cloud = hypothesis.given(
    kind=strategies.sampled_from(list(CLOUDS)),
    size=strategies.integers(2, 400),
    noise=strategies.sampled_from([0, 0, 1e-7, 1e-5, 1e-3]),
    squared=strategies.booleans(),
    seed=strategies.integers(0, 2**31),
)


def with_noisy_copy(kind, size, noise, seed, device):
    torch.manual_seed(seed)
    x = CLOUDS[kind](size)
    return x.to(device), (x * (1 + noise * torch.randn_like(x))).to(device)


@any_cloud
def test_clouds_that_differ_by_a_point(device, kind, size, noise, squared, seed):
    x, y = with_noisy_copy(kind, size, noise, seed, device)
    assert_certified(*((x, y[1:]) if seed % 2 else (x[1:], y)), squared=squared)


@any_cloud
def test_clouds_that_differ_by_tiny_noise(device, kind, size, noise, squared, seed):
    x, y = with_noisy_copy(kind, size, noise, seed, device)
    y = y[torch.randperm(size)]
    assert_certified(x, y, squared=squared)
    match, plan = (call(x, y, squared=squared) for call in (certified_match, certified_transport))
    assert match.converged
    assert match.cost.item() == pytest.approx(plan.cost.item(), rel=0.0101, abs=0)


@pytest.mark.parametrize("change", ["all", "one", "normalised"])
@any_cloud
def test_clouds_that_differ_by_tiny_weights(device, change, kind, size, noise, squared, seed):
    x, y = with_noisy_copy(kind, size, noise, seed, device)
    weights = torch.rand(size) + 0.01
    factors = 1 + torch.rand(size) * 10.0 ** -torch.randint(2, 7, ())
    changed = {
        "all": weights * factors,
        "one": torch.cat([weights[:1] * factors[0], weights[1:]]),
        "normalised": weights / weights.sum(),
    }[change]
    assert_certified(x, y, weights.to(device), changed.to(device), squared)


@pytest.mark.parametrize("change", ["less a point", "weights", "normalised"])
def test_a_surface_of_2048_points_against_itself(device, change):
    x, weights = surface(2048).to(device), torch.rand(2048, device=device)
    arguments = {
        "less a point": (x[1:],),
        "weights": (x, 1 + weights / 1000),
        "normalised": (x, weights, weights / weights.sum()),
    }
    assert_certified(x, *arguments[change])


@EITHER_COST
def test_weights_that_differ_by_float64_rounding_cost_nothing(device, squared):
    x, weights = surface(2048).to(device), torch.rand(2048, device=device, dtype=torch.float64)
    found = certified_transport(
        x, x, x_weights=weights, y_weights=weights / weights.sum(), squared=squared
    )
    assert (found.cost, found.lower_bound, found.converged) == (0, 0, True)


def test_a_light_point_far_away_is_no_rounding_error(device):
    x = torch.tensor([[0.0], [1e6]], device=device, dtype=torch.float64)
    weights = x.new_tensor([[1, 1e-11], [1, 2e-11]])
    cost = certified_emd(x, x, x_weights=weights[0], y_weights=weights[1])
    assert cost.item() == pytest.approx(10, rel=0.01)


@EITHER_COST
def test_twelve_orders_of_magnitude_against_themselves_cost_nothing(device, squared):
    x = CLOUDS["twelve orders"](400).to(device)
    for call in certified_match, certified_transport:
        found = call(x, x[torch.randperm(400)], squared=squared)
        assert (found.cost, found.lower_bound, found.converged) == (0, 0, True)


@pytest.mark.parametrize("seed", range(5))
def test_lattices_that_share_a_point_very_far_away(device, seed):
    """The first potentials are so large that the solver must start again from small ones."""
    torch.manual_seed(seed)
    x, y = torch.randint(3, (2, 400, 3)).float().index_fill(1, torch.tensor(0), 1e12).to(device)
    assert_certified(x, y)


@pytest.mark.parametrize("size", [60, 41])
def test_a_cost_that_is_not_proven_is_nan(device, size):
    """No solver meets this tolerance, unless the cost is 0 as for the second pair."""
    x, y = (torch.rand(2, n, 3, device=device, dtype=torch.float64) for n in (60, size))
    x[1] = y[1] = 0
    assert certified_transport(x, y, tolerance=1e-30).cost.isfinite().all()
    losses = certified_emd(x.requires_grad_(), y, tolerance=1e-30, reduction="none")
    assert losses.isnan().tolist() == [True, False]
    assert torch.autograd.grad(losses.sum(), x)[0].isnan().all((1, 2)).tolist() == [True, False]
    table = pairwise(y, x.detach(), distance="certified_emd", tolerance=1e-30)
    assert table.diagonal().isnan().tolist() == [True, False]
