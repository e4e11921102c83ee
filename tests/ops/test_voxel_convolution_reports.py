"""Inputs on which other sparse convolution libraries have been reported to fail."""

import pytest
import torch
from support import assert_near, assert_same
from support.sparse_reference import DenseLayer, random_coords

from pointops import kernel_map, nn, sparse_conv, sparse_pool

GRID = (2, 6, 7, 8)


def scene(device, channels=4, count=90):
    coords = random_coords(count, GRID)
    return nn.SparseTensor(torch.randn(count, channels, device=device), coords.to(device), GRID)


def dense_result(layer, x):
    weight, bias = layer.weight.cpu().double(), layer.bias.cpu()
    return DenseLayer(x.coords, GRID, 3)(x.features.cpu().double(), weight) + bias


@pytest.fixture(autouse=True)
def _full_float32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def test_the_maximum_of_negative_features_is_negative(device):
    m = kernel_map(
        torch.tensor([[0, 0], [0, 1]], device=device), (1, 2), 2, stride=2, mode="regular"
    )
    assert sparse_pool(torch.tensor([[-3.0], [-2]], device=device), m, "max").tolist() == [[-2]]


def test_pooling_32_grids_of_65536_squared(device):
    coords = torch.tensor([[31, 65535, 65535], [0, 1, 0], [31, 65534, 65534], [16, 0, 65535]])
    m = kernel_map(coords.int().to(device), (32, 65536, 65536), 2, stride=2, mode="regular")
    assert m.coords.tolist() == [[0, 0, 0], [16, 0, 32767], [31, 32767, 32767]]
    features = torch.tensor([[1.0], [2], [4], [8]], device=device)
    assert sparse_pool(features, m, "sum").tolist() == [[2], [8], [5]]


@pytest.mark.cuda
@pytest.mark.slow
def test_gradients_of_more_than_2_to_the_31_entries():
    rows = 5_700_000
    coords = torch.arange(rows, device="cuda")[:, None] * torch.tensor([0, 1], device="cuda")
    m = kernel_map(coords, (1, rows), 2, stride=2, mode="transposed")
    features = torch.randint(-1, 2, (rows, 64), device="cuda").half().requires_grad_()
    weight = torch.randint(-1, 2, (192, 2, 64), device="cuda").float().requires_grad_()
    result = sparse_conv(features, weight, m)
    assert result.numel() > 2**31
    grad = torch.zeros_like(result)
    grad[-200:] = torch.randint(-1, 2, (200, 192), device="cuda")
    result.backward(grad)
    last, copy = (v.detach().double().requires_grad_() for v in (features[-100:], weight))
    expected = torch.einsum("vi,oki->vko", last, copy).flatten(0, 1)
    expected.backward(grad[-200:].double())
    assert_same(result[-200:].double(), expected)
    assert_same(features.grad[-100:].double(), last.grad)
    assert_same(weight.grad.double(), copy.grad)
    assert not features.grad[:-100].any()


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_eval_under_autocast_with_half_features(device, half):
    layer, x = nn.SubmanifoldConv(4, 8).to(device).eval(), scene(device)
    x = x.with_features(x.features.to(half))
    with torch.autocast(device, half):
        result = layer(x).features
    assert result.dtype == half
    assert_near(result, dense_result(layer, x), 2 * torch.finfo(half).eps)


def test_eval_has_a_bias_and_gradients(device):
    layer, x = nn.SubmanifoldConv(4, 8).to(device).eval(), scene(device)
    trained = x.features.requires_grad_(), layer.weight, layer.bias
    result, expected = layer(x).features, dense_result(layer, x)
    assert_near(result, expected, 1e-5)
    grads = (torch.autograd.grad(value.square().sum(), trained) for value in (result, expected))
    for grad, wanted in zip(*grads, strict=True):
        assert_near(grad, wanted, 1e-5)


def test_no_voxels(device):
    layers = nn.SubmanifoldConv(4, 8), nn.SparseConv(8, 8, 2, 2), nn.SparseInverseConv(8, 5, 2)
    model = torch.nn.Sequential(*layers, nn.BatchNorm(5), nn.SparsePool(2)).to(device)
    result = model(scene(device, count=0))
    assert result.features.shape == (0, 5)
    assert_same(result.dense(), torch.zeros(2, 5, 3, 3, 4, device=device))
    result.features.sum().backward()
    assert not any(parameter.grad.any() for parameter in model.parameters())


def test_the_outputs_are_sorted_on_every_run(device):
    shape = (4, 11, 100, 88)
    coords, options = (
        random_coords(5000, shape),
        {"stride": 2, "padding": (0, 1, 1), "mode": "regular"},
    )
    expected = DenseLayer(coords, shape, 3, **options).coords
    for _ in range(2):
        assert_same(kernel_map(coords.to(device), shape, 3, **options).coords.cpu(), expected)


def test_features_that_are_a_slice_of_channels(device):
    layer, x = nn.SubmanifoldConv(4, 8).to(device), scene(device, 9)
    x = x.with_features(x.features[:, 3:7])
    assert_near(layer(x).features, dense_result(layer, x), 1e-5)


def repeated(features, weight, make_map, times):
    """The result and the gradients, once they have come out the same so many times."""

    def run():
        leaves = [value.detach().requires_grad_() for value in (features, weight)]
        result = sparse_conv(*leaves, make_map())
        return result, *torch.autograd.grad(result, leaves, result.detach())

    first = run()
    for _ in range(times):
        assert all(map(torch.equal, run(), first))
    return first


def test_100000_points_in_8000_cells(device):
    shape = (1, 20, 20, 20)
    coords = random_coords(100_000, shape, unique=False)
    inputs = torch.randn(100_000, 2), torch.randn(2, 3, 3, 3, 2)
    found = repeated(
        *(v.to(device) for v in inputs), lambda: kernel_map(coords.to(device), shape, 3), 1
    )
    leaves = [value.double().requires_grad_() for value in inputs]
    expected = DenseLayer(coords, shape, 3)(*leaves)
    for value, wanted in zip(
        found, (expected, *torch.autograd.grad(expected, leaves, expected)), strict=True
    ):
        assert_near(value, wanted, 1e-5)


def test_a_kernel_of_one_with_padding(device):
    coords = torch.tensor([[0, 2, 0, 1], [0, 0, 2, 2]], device=device)
    m = kernel_map(coords, (1, 3, 3, 3), 1, padding=(1, 0, 1), mode="regular")
    assert (m.coords.tolist(), m.grid_shape) == ([[0, 1, 2, 3], [0, 3, 0, 2]], (1, 5, 3, 5))


def test_a_wide_strided_layer_run_many_times(device):
    shape, count = ((2, 60, 60, 20), 50_000) if device == "cuda" else (GRID, 300)
    coords = random_coords(count, shape).to(device)
    features = torch.randn(count, 128, device=device).half()
    weight = torch.randn(128, 2, 2, 2, 128, device=device) / 32
    found = repeated(
        features, weight, lambda: kernel_map(coords, shape, 2, stride=2, mode="regular"), 20
    )
    assert all(value.isfinite().all() for value in found)
