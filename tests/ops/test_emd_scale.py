"""The approximate EMD is as good in any unit of length as at unit size."""

import pytest
import torch
from support import assert_near, assert_same, reference

from benchmarks.data import Data
from pointops import approx_emd, approx_match, certified_emd, match_cost
from pointops.compat import emd
from pointops.metrics import pairwise


def shapes(device, points=300):
    return [cloud.to(device) for cloud in Data(None).shape_pair(2, points)]


def loss_and_gradients(x, y, scale):
    """Of the scaled clouds, in the unit of the unscaled ones."""
    clouds = [cloud.clone().requires_grad_() for cloud in (x, y)]
    losses = approx_emd(*(cloud * scale for cloud in clouds), reduction="none") / scale**2
    return losses.detach(), *torch.autograd.grad(losses.sum(), clouds)


@pytest.mark.parametrize("scale", [1e-12, 0.01, 0.05, 20, 1000, 1e12])
@pytest.mark.parametrize(("points", "dims"), [(100, 3), (300, 3), (300, 6)])
def test_any_unit_gives_the_loss_and_gradients_of_unit_size(device, scale, points, dims):
    x, y = (cloud.repeat(1, 1, dims // 3) for cloud in shapes(device, points))
    sizes = [max(map(reference.trimmed_size, pair)) for pair in zip(x, y, strict=True)]
    x, y = (cloud / x.new_tensor(sizes)[:, None, None] for cloud in (x, y))
    results = loss_and_gradients(x, y, scale), loss_and_gradients(x, y, 1)
    for actual, expected, tolerance in zip(*results, (1e-4, 5e-3, 5e-3), strict=True):
        assert_near(actual, expected, tolerance)


@pytest.mark.parametrize("scale", [0.25, 1, 8])
@pytest.mark.parametrize("zeros", [0, 250])
def test_the_usual_sizes_keep_the_numbers_of_the_original(device, scale, zeros):
    x, y = (torch.rand(2, 2, 300, 3, device=device) - 0.5) * scale
    x[:, :zeros] = y[:, :zeros] = 0
    assert_same(approx_emd(x, y, reduction="none") * 300, emd.earth_mover_distance(x, y, False))


@pytest.mark.parametrize("scale", [0.01, 1000])
def test_the_adapter_never_rescales(device, scale):
    x, y = (cloud.double() * scale for cloud in shapes(device, 100))
    assert_near(emd.approxmatch_forward(x, y)[0].T, reference.original_match(x[0], y[0]), 1e-8)


def test_the_loss_is_continuous_in_the_scale(device):
    x, y = (cloud[:1] for cloud in shapes(device, 100))
    scales = 2 ** torch.linspace(-6, 6, 601, device=device)
    losses = approx_emd(x * scales[:, None, None], y * scales[:, None, None], reduction="none")
    assert (losses / scales**2).log().diff().abs().max() < 0.1


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
def test_an_outlier_does_not_change_how_the_rest_is_matched(device, scale):
    x, y = (cloud * scale for cloud in shapes(device))
    far = x.new_full((2, 1, 3), 1e4 * scale)
    assert_near(approx_emd(torch.cat([x, far], 1), torch.cat([y, far], 1)), approx_emd(x, y), 0.02)


@pytest.mark.parametrize("points", [100, 300, 5000])
def test_each_pair_has_its_own_scale_whatever_its_padding_and_order(device, points):
    x, y = (cloud[:1].double() for cloud in shapes(device, points))
    y = y[:, :90]
    scales = x.new_tensor([0.001, 0.09, 1, 12, 500])[:, None, None]
    padded = torch.cat([x.flip(1) * scales, x.new_full((5, 40, 3), 1e6)], 1)
    lengths = torch.full((5,), points, device=device)
    losses = approx_emd(padded, y * scales, x_lengths=lengths, reduction="none")
    for loss, a, b in zip(losses, x * scales, y * scales, strict=True):
        assert_near(loss, reference.match_cost(a, b, reference.approx_match(a, b)) / points, 1e-8)


@pytest.mark.parametrize("scale", [0.01, 1000])
def test_the_match_and_the_table_of_pairs_are_rescaled_too(device, scale):
    x, y = (cloud * scale for cloud in shapes(device))
    losses = approx_emd(x, y, reduction="none")
    assert (losses < 8 * certified_emd(x, y, reduction="none")).all()
    assert_near(match_cost(x, y, approx_match(x, y)) / 300, losses, 1e-4)
    assert_near(pairwise(y, x, distance="approx_emd").diagonal(), losses, 1e-5)


@pytest.mark.parametrize(("n", "m"), [(100, 51), (51, 100), (100, 50)])
def test_the_adapter_moves_all_the_mass(device, n, m):
    x, y = torch.rand(1, n, 3, device=device), torch.rand(1, m, 3, device=device)
    assert emd.approxmatch_forward(x, y).sum().item() == pytest.approx(100, rel=1e-4)
    assert_near(emd.earth_mover_distance(x, y, False)[0], 100 * approx_emd(x, y), 1e-6)
