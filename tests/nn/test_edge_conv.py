"""`pointops.nn.EdgeConv` against its formula in float64."""

import pytest
import torch
from support import assert_near, assert_same
from support.layers_reference import (
    TOLERANCES,
    assert_agree,
    edge_conv,
    in_float64,
    outcome,
    randomized,
)

import pointops
from pointops.nn import EdgeConv


def graph(*shape, channels, slots=5):
    """Some slots are unused, and the last point has no neighbour."""
    idx = torch.randint(-1, shape[-1], (*shape, slots))
    idx[..., -1, :] = -1
    return torch.randn(*shape, channels), idx


def check(layer, features, idx, device, dtype=torch.float32, tolerance=None):
    twin = in_float64(randomized(layer))
    inputs = [features.to(device, dtype), idx.to(device)]
    tolerance = tolerance or TOLERANCES[dtype]
    return assert_agree(layer.to(device, dtype), twin, inputs, tolerance, None, edge_conv)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("channels", [3, 20])
@pytest.mark.parametrize("widths", [[16], [7], [8, 12]], ids=str)
def test_it_is_the_formula(backend, dtype, widths, channels, training):
    for shape, slots in ((3, 30), 5), ((41,), 20):
        features, idx = graph(*shape, channels=channels, slots=slots)
        y, *_ = check(EdgeConv(channels, widths).train(training), features, idx, backend, dtype)
        assert not y[..., -1, :].any()


@pytest.mark.parametrize(("slots", "width"), [(1, 4), (255, 4), (256, 4), (3, 600)])
def test_extreme_sizes(device, slots, width):
    features, idx = graph(20, channels=20, slots=slots)
    check(EdgeConv(20, [width]), features, idx.int(), device, torch.float64)


@pytest.mark.parametrize("channels", [3, 20])
def test_a_weight_of_zero_gives_the_gradient_to_the_first_slot(device, channels):
    layer = EdgeConv(channels, [4]).to(device)
    layer.mlp[1].weight.data.zero_()
    layer.mlp[1].bias.data.fill_(1)
    inputs = [x.to(device) for x in graph(30, channels=channels)]
    assert_agree(layer, in_float64(layer), inputs, 2e-5, None, edge_conv)


def test_coordinates_far_from_the_origin_keep_their_precision(device):
    layer, xyz = EdgeConv(3, [8]), torch.rand(100, 3) + 1e4
    layer.mlp[0].weight.data[:, :3] = 0
    idx = pointops.knn(xyz, xyz, 6).idx
    expected = edge_conv(in_float64(layer), xyz.double(), idx)
    assert_near(layer.to(device)(xyz.to(device), idx.to(device)), expected, 2e-5)


@pytest.mark.parametrize("channels", [3, 20])
def test_padding_may_hold_anything(device, channels):
    layer, x = EdgeConv(channels, [8]).to(device), torch.randn(2, 20, channels, device=device)
    lengths = torch.tensor([20, 9], device=device)
    idx = pointops.knn(x, x, 4, x_lengths=lengths, y_lengths=lengths).idx
    expected = outcome(layer, EdgeConv.__call__, [x, idx])[:5]
    x[1, 9:] = torch.nan
    for found, wanted in zip(outcome(layer, EdgeConv.__call__, [x, idx]), expected, strict=False):
        assert_near(found, wanted, 1e-5)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("channels", [3, 20])
def test_autocast(device, half, channels):
    """Rounding changes which edge wins, so the inputs are such that the products are exact."""
    layer, (features, idx) = EdgeConv(channels, [16]), graph(2, 30, channels=channels)
    layer.mlp[0].weight.data = torch.randint(-2, 3, (16, 2 * channels)) / 2
    with torch.autocast(device, half):
        y, *_ = check(layer, features.round(), idx, device, tolerance=TOLERANCES[half])
    assert y.dtype == half


def test_a_hook_has_the_modules_called(device):
    layer, seen = EdgeConv(20, [8, 8]), []
    layer.mlp[4].register_forward_hook(lambda _, inputs, y: seen.append(len(y)))
    features, idx = graph(2, 30, channels=20)
    check(layer, features, idx, device)
    assert seen == [(idx >= 0).sum()] * 2  # The twin has the hook too.


@pytest.mark.parametrize("channels", [3, 20])
def test_second_derivatives(device, channels):
    def penalty(call):
        def run(layer, features, idx):
            y = call(layer, features, idx)
            return torch.autograd.grad(y.square().sum(), features, create_graph=True)[0]

        return run

    layer = randomized(EdgeConv(channels, [4])).to(device, torch.float64)
    features, idx = graph(12, channels=channels)
    inputs = [features.to(device, torch.float64), idx.to(device)]
    calls = penalty(EdgeConv.__call__), penalty(edge_conv)
    assert_agree(layer, in_float64(layer), inputs, 1e-10, *calls)


def test_gradients_repeat_in_deterministic_mode(device, deterministic):
    features, idx = (x.to(device) for x in graph(2000, channels=20, slots=20))
    layer = EdgeConv(20, [32]).to(device)
    assert_same(*(outcome(layer, EdgeConv.__call__, [features, idx % 50])[:5] for _ in range(2)))


@pytest.mark.parametrize("channels", [3, 20])
def test_no_points_give_no_rows(device, channels):
    inputs = torch.zeros(0, channels, device=device), torch.zeros(0, 4, device=device).long()
    y, *grads = outcome(EdgeConv(channels, [8]).to(device), EdgeConv.__call__, inputs)[:5]
    assert y.shape == (0, 8)
    assert not any(grad.any() for grad in grads)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, idx: EdgeConv(20, []), ValueError, "widths must be one or more"),
        (lambda x, idx: EdgeConv(20, 8), TypeError, "widths must be a list"),
        (lambda x, idx: EdgeConv(4, [8])(x, idx), ValueError, "features must have shape"),
        (lambda x, idx: EdgeConv(20, [8])(x, idx[1:]), ValueError, r"idx must have shape \(9, K"),
        (lambda x, idx: EdgeConv(20, [8])(x, idx + 9), ValueError, "idx must lie in"),
        (lambda x, idx: EdgeConv(20, [8])(x, idx.float()), TypeError, "idx must be torch.int32"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(*graph(9, channels=20))
