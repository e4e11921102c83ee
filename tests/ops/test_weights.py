import pytest
import torch
from support import assert_near

import pointops


def upsample(xyz, centres, features, **options):
    dist, idx = pointops.knn(xyz, centres, 3)
    weight = pointops.inverse_distance_weights(dist, idx, **options)
    return pointops.interpolate(features, idx, weight)


@pytest.mark.parametrize("power", [0.5, 1, 2, 9])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_formula_holds_in_any_unit(device, power, scale):
    dist = torch.rand(50, 4, device=device) + 0.01
    idx = torch.tensor([3, -1, 0, 5], device=device).expand(50, 4)
    plain = dist.double() ** (-power / 2) * (idx >= 0)
    weights = pointops.inverse_distance_weights(dist * scale, idx, power)
    assert_near(weights, plain / plain.sum(1, keepdim=True), 1e-6)


@pytest.mark.parametrize(("count", "expected"), [(0, 0), (1, 1), (2, 1), (5, 1)])
def test_features_of_one_stay_one_with_few_centres(device, count, expected):
    xyz, centres = torch.rand(40, 3, device=device), torch.rand(count, 3, device=device)
    found = upsample(xyz, centres, torch.ones(count, 2, device=device))
    assert_near(found, torch.full((40, 2), expected), 1e-6)


@pytest.mark.parametrize("power", [0.1, 1, 2])
@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_centres_among_the_points_keep_their_features_and_have_finite_gradients(device, power):
    xyz = torch.rand(40, 3, device=device, requires_grad=True)
    features = torch.randn(8, 2, device=device)
    with torch.autograd.detect_anomaly():
        found = upsample(xyz, xyz[:8], features, power=power)
        (grad,) = torch.autograd.grad(found.sum(), xyz)
    assert found[:8].equal(features)
    assert grad.isfinite().all()
    assert grad.any(1).all()


def test_coincident_neighbours_share_and_unused_slots_are_never_read(device):
    dist = torch.tensor([[0, 0, 4, 0], [torch.nan, 1, torch.inf, 1]], device=device)
    idx = torch.tensor([[0, 1, 2, -1], [-1, 0, -1, 1]], device=device)
    weights = pointops.inverse_distance_weights(dist.requires_grad_(), idx)
    assert weights.tolist() == [[0.5, 0.5, 0, 0], [0, 0.5, 0, 0.5]]
    weights[:, 1].sum().backward()
    assert dist.grad.tolist() == [[0, 0, 0, 0], [0, -0.125, 0, 0.125]]


@pytest.mark.parametrize("power", [0, -1, torch.inf, torch.nan])
def test_the_power_must_be_positive(power):
    with pytest.raises(ValueError, match="power must be positive"):
        pointops.inverse_distance_weights(torch.ones(2), torch.zeros(2).long(), power)
