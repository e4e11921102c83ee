"""MSN's and PointFlow's EMDs."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from support import assert_near, assert_same, random_pair, reference

from pointops.compat import msn, pointflow


def auction_in_a_loop(x, y, eps, iters):
    costs = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").numpy(force=True)
    prices, assignment = np.zeros(len(x)), np.full(len(x), -1)
    for iteration in range(iters):
        bids = {}
        for bidder in np.flatnonzero(assignment < 0):
            values = costs[bidder] + prices
            best, second = np.argsort(values)[:2]
            bids.setdefault(best, []).append((values[second] - values[best] + eps, bidder))
            if iteration == iters - 1:
                assignment[bidder] = best
        for wanted, offers in bids.items() if iteration < iters - 1 else ():
            amount, winner = max(offers)
            assignment[assignment == wanted] = -1
            assignment[winner] = wanted
            prices[wanted] += amount
    return assignment.tolist()


@pytest.mark.parametrize(("size", "iters"), [(2, 3), (33, 1), (33, 2), (300, 50)])
def test_msn_runs_the_early_stopped_auction(backend, size, iters):
    x, y = random_pair(2, size, size, device=backend, dtype=torch.float64)
    dist, assignment = msn.emdModule()(x, y, eps=0.005, iters=iters)
    assert assignment.dtype == torch.int32
    assert assignment.tolist() == [
        auction_in_a_loop(*p, 0.005, iters) for p in zip(x, y, strict=True)
    ]
    offsets = x - y.take_along_dim(assignment.long()[..., None], 1)
    assert_near(dist, offsets.square().sum(2), 1e-12)
    assert_same(torch.autograd.grad(dist.sum(), (x, y)), (2 * offsets, torch.zeros_like(y)))


def test_msn_ends_within_eps_of_the_optimum(device):
    x, y = random_pair(1, 200, 200, device=device)
    dist, assignment = msn.emdFunction.apply(x, y, 0.002, 10**6)
    assert len(assignment.unique()) == 200
    costs = torch.cdist(x[0], y[0]).numpy(force=True)
    assert -1e-6 < dist.sqrt().mean().item() - costs[linear_sum_assignment(costs)].mean() < 0.002


@pytest.mark.parametrize("side", [0, 1])
def test_msn_gives_a_pair_with_a_bad_point_nan(backend, side):
    clouds = torch.rand(2, 2, 40, 3, device=backend)
    clouds[side, 0, 7, 1] = math.nan
    assert msn.emdFunction.apply(*clouds, 0.005, 9)[0].mean(1).isnan().tolist() == [True, False]


def test_msn_refuses_unequal_clouds_and_absurd_settings():
    x = torch.rand(1, 5, 3)
    for arguments, name in [((x[:, 1:], 1, 1), "xyz2"), ((x, -1, 1), "eps"), ((x, 1, 0), "iters")]:
        with pytest.raises(ValueError, match=f"{name} must"):
            msn.emdFunction.apply(x, *arguments)


def test_the_compiled_msn_module_fills_its_arguments(device):
    x, y = random_pair(2, 50, 50, device=device)
    expected = msn.emdFunction.apply(x, y, 0.005, 20)
    dist, assignment, grad = map(torch.zeros_like, (*expected, x))
    msn.forward(x, y, dist, assignment, *[None] * 10, 0.005, 20)
    assert_same((dist, assignment), expected)
    msn.backward(x, y, grad, dist, assignment)
    assert_near(grad, torch.autograd.grad(expected[0], x, dist)[0], 1e-6)


@pytest.mark.parametrize(("n", "m"), [(20, 40), (100, 51), (700, 700)])
def test_pointflow_leaves_out_the_last_round(backend, n, m):
    """Clouds this large in extent still have mass left after nine rounds."""
    x, y = (cloud * 9 for cloud in random_pair(1, n, m, device=backend, dtype=torch.float64))
    match = reference.original_match(x[0].detach(), y[0].detach(), rounds=9)
    assert match.sum() < 0.9999 * reference.original_match(x[0], y[0]).sum()
    expected = reference.match_cost(x[0], y[0], match, squared=False)[None]
    expected_grads = torch.autograd.grad(expected.sum(), (x, y))

    cost = pointflow.match_cost(x, y)
    found = pointflow.ApproxMatch(x, y)[0]
    assert_near(cost, expected, 1e-8)
    assert_near(found, match.mT[None], 1e-6)
    assert_near(pointflow.MatchCost(x, y, found), expected, 1e-8)
    for grads in (torch.autograd.grad(cost.sum(), (x, y)), pointflow.MatchCostGrad(x, y, found)):
        assert_near(torch.cat(grads, 1), torch.cat(expected_grads, 1), 1e-6)


def test_pointflows_nearest_distances(device):
    x, y = random_pair(1, 30, 45, device=device)
    expected = [reference.nearest_neighbor(a[0], b[0])[0][None] for a, b in [(x, y), (y, x)]]
    dist1, idx1, dist2, idx2 = pointflow.NNDistance(x, y)
    assert_same(pointflow.nn_distance(x, y), (dist1, dist2))
    assert_near(torch.cat([dist1, dist2], 1), torch.cat(expected, 1), 1e-6)
    grads = pointflow.NNDistanceGrad(x, y, idx1, idx2, dist1, dist2)
    wanted = torch.autograd.grad(expected, (x, y), (dist1, dist2))
    assert_near(torch.cat(grads, 1), torch.cat(wanted, 1), 1e-5)
