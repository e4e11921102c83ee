"""The EMDs of outliers, duplicates, and coordinates at both ends of float32's range."""

import pytest
import torch
from support import assert_near

from pointops import approx_emd, certified_emd, match_cost


def cost_of_even_match(x, y, squared, reduction):
    assert reduction == "none"
    return match_cost(x, y, x.new_full((*x.shape[:2], y.shape[1]), 0.25), squared=squared)


LOSSES = [approx_emd, certified_emd, cost_of_even_match]


def loss_and_gradients(loss, x, y, **options):
    clouds = [cloud.detach().requires_grad_() for cloud in (x, y)]
    losses = loss(*clouds, reduction="none", **options)
    return losses.detach(), *torch.autograd.grad(losses.sum(), clouds)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("points", [256, 2048])
def test_a_far_point_keeps_its_mass(device, side, points):
    clouds = torch.rand(2, 2, points, 3)
    clouds[side, :, 0] = 100
    expected = approx_emd(*clouds.double(), reduction="none")
    assert_near(approx_emd(*clouds.to(device), reduction="none"), expected, 1e-4)


def test_mostly_coincident_clouds_keep_the_documented_accuracy(backend):
    x, y = torch.rand(2, 2, 2048, 3) * (torch.rand(2, 2, 2048, 1) < 0.1)
    actual = loss_and_gradients(approx_emd, x.to(backend), y.to(backend))
    expected = loss_and_gradients(approx_emd, x.double(), y.double())
    for value, wanted, tolerance in zip(actual, expected, (1e-4, 5e-3, 5e-3), strict=True):
        assert_near(value, wanted, tolerance)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("points", "dims"), [(20, 3), (300, 3), (300, 6)])
def test_clouds_whose_squared_distances_are_denormal(device, loss, points, dims):
    x, y = torch.rand(2, 2, points, dims) * 1e-20
    actual = loss(x.to(device), y.to(device), squared=False, reduction="none")
    expected = loss(x.double(), y.double(), squared=False, reduction="none")
    assert_near(actual, expected, 0.01 if loss is certified_emd else 1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("points", "dims"), [(20, 3), (300, 3), (300, 6)])
def test_an_overflowing_loss_spoils_its_own_gradients(device, loss, squared, side, points, dims):
    clouds = torch.rand(2, 2, points, dims, device=device)
    clouds[side, 0, 3, 1] = 1e25
    losses, *grads = loss_and_gradients(loss, *clouds, squared=squared)
    # The certified EMD adds up in float64, and its unsquared cost fits float32.
    finite = [loss is certified_emd and not squared, True]
    assert losses.isfinite().tolist() == finite
    for grad in grads:
        assert grad.isfinite().flatten(1).all(1).tolist() == finite


def test_padding_keeps_a_zero_gradient_when_the_loss_overflows(device):
    x, y = torch.rand(2, 1, 9, 3, device=device)
    x[0, 0, 0] = 1e20
    lengths = torch.tensor([5], device=device)
    _, x_grad, y_grad = loss_and_gradients(approx_emd, x, y, squared=False, x_lengths=lengths)
    assert x_grad[0, :5].isnan().all()
    assert y_grad.isnan().all()
    assert not x_grad[0, 5:].any()
