"""spconv 2's layers, beside recorded calls and PyTorch's dense convolution."""

import copy
import pickle
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from support.sparse_reference import DenseLayer, densified, random_coords
from torch import nn
from torch.testing import assert_close

from pointops.compat.spconv import pytorch as sp

RECORDED = torch.load(Path(__file__).parents[1] / "data" / "spconv_calls.pt")
GRID = (2, 7, 6, 9)


def scene(device="cpu", grid=GRID, rows=60, dtype=torch.float64, **options):
    coords = random_coords(rows, grid, **options).int().to(device)
    features = torch.randn(len(coords), 4, device=device, dtype=dtype, requires_grad=True)
    return sp.SparseConvTensor(features, coords, grid[1:], grid[0])


def assert_same_with_gradients(got, want, *leaves):
    assert_close(got.cpu(), want)
    grad = torch.randn_like(want)
    found = torch.autograd.grad(got, leaves, grad.to(got.device))
    assert_close(found, torch.autograd.grad(want, leaves, grad))


@pytest.mark.parametrize("name", RECORDED)
def test_calls_recorded_from_spconv(name, device):
    def same(got, want):
        assert_close(got.cpu(), want, rtol=1e-3, atol=1e-4)

    def order(indices):
        return indices.cpu().unique(dim=0, return_inverse=True)[1].argsort()

    case = RECORDED[name]
    net = sp.SparseSequential(*[getattr(sp, kind)(**options) for kind, options in case["layers"]])
    net.to(device).load_state_dict(case["state_dict"])
    features = case["features"].to(device, copy=True).requires_grad_()
    sites = case["indices"].to(device), case["spatial_shape"], case["batch_size"]
    out = net(sp.SparseConvTensor(features, *sites))
    ours, theirs = order(out.indices), order(case["out_indices"])
    assert out.spatial_shape == case["out_spatial_shape"]
    same(out.indices[ours], case["out_indices"][theirs])
    same(out.features[ours], case["out_features"][theirs])
    out.features[ours].backward(case["grad_out"][theirs].to(device))
    same(features.grad, case["grad_features"])
    for key, parameter in net.named_parameters():
        same(parameter.grad, case["grad_params"][key])


@pytest.mark.parametrize("dims", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("SubMConv", "submanifold", {"dilation": 2}),
        ("SparseConv", "regular", {"stride": 2, "padding": 1}),
        ("SparseConvTranspose", "transposed", {"stride": 2, "padding": 1}),
    ],
)
def test_a_layer_is_the_dense_one_in_eval_mode_too(kind, mode, options, dims, device):
    grid = (2, 5, 4, 3, 3)[: dims + 1]
    x = scene(device, grid, rows=30, unique=False)
    layer = getattr(sp, f"{kind}{dims}d")(4, 5, 3, **options).to(device, torch.float64).eval()
    y, dense = layer(x), DenseLayer(x.indices, grid, 3, mode, **options)
    assert_close(y.indices.cpu(), dense.coords.int())
    assert (y.batch_size, *y.spatial_shape) == dense.grid_shape
    want = dense(x.features.cpu(), layer.weight.cpu()) + layer.bias.cpu()
    assert_same_with_gradients(y.features, want, x.features, *layer.parameters())


@pytest.mark.parametrize(
    "down", [sp.SparseConv3d(4, 4, 2, 2, indice_key="d"), sp.SparseMaxPool3d(2, indice_key="d")]
)
def test_an_inverse_layer_restores_the_keyed_rows(down, device):
    x = scene(device)
    up = sp.SparseInverseConv3d(4, 3, 2, "d", bias=False).to(device, torch.float64)
    coarse = down.to(device, torch.float64)(x)
    y = up(coarse)
    assert y.indices is x.indices
    assert y.spatial_shape == x.spatial_shape
    dense = DenseLayer(x.indices, GRID, 2, "regular", stride=2)
    want = dense.inverse(coarse.features.cpu(), up.weight.cpu())
    assert_same_with_gradients(y.features, want, coarse.features, up.weight)


def test_a_kernel_of_one_is_read_as_in_by_out_unless_it_strides():
    x = scene()
    for layer in (sp.SubMConv3d(4, 6, 1, stride=2, padding=1), sp.SparseConv3d(4, 6, 1)):
        y = layer.double()(x)
        assert y.indices is x.indices
        assert_close(y.features, x.features @ layer.weight.view(4, 6) + layer.bias)
    strided = sp.SparseConv3d(4, 6, 1, stride=2, bias=False).double()
    dense = DenseLayer(x.indices, GRID, 1, "regular", stride=2)
    assert_close(strided(x).features, dense(x.features, strided.weight))


def test_a_padded_kernel_of_one_moves_its_voxels():
    x, layer = scene(), sp.SparseConv3d(4, 6, 1, padding=(1, 0, 1), bias=False).double()
    y, dense = layer(x), DenseLayer(x.indices, GRID, 1, "regular", padding=(1, 0, 1))
    assert_close(y.indices, dense.coords.int())
    assert_close(y.features, dense(x.features, layer.weight.view(4, 6).T.view(6, 1, 1, 1, 4)))


@pytest.mark.parametrize(
    ("pool", "reduce", "window"),
    [
        (sp.SparseMaxPool3d(2), "max", {"mode": "regular", "stride": 2}),
        (sp.SparseAvgPool3d(3, 2, 1), "mean", {"mode": "regular", "stride": 2, "padding": 1}),
        (sp.SparseMaxPool3d(3, 1, 1, subm=True), "max", {}),
    ],
)
def test_pools_of_negative_features(pool, reduce, window, device):
    x = scene(device)
    y = pool(x.replace_feature(x.features - 10))
    want = DenseLayer(x.indices, GRID, pool.kernel_size, **window).pool(
        x.features.cpu() - 10, reduce
    )
    assert_same_with_gradients(y.features, want, x.features)


def test_global_pools(device):
    x = scene(device)
    scenes = [x.features[x.indices[:, 0] == number] for number in range(2)]
    assert_close(sp.SparseGlobalMaxPool()(x), torch.stack([rows.amax(0) for rows in scenes]))
    assert_close(sp.SparseGlobalAvgPool()(x), torch.stack([rows.mean(0) for rows in scenes]))


def test_a_key_is_shared_downstream_and_hidden_from_siblings():
    x, layer = scene(), sp.SubMConv3d(4, 4, 3, indice_key="a").double()
    y = layer(x)
    assert x.indice_dict == {}
    assert layer(y).indice_dict["a"] is y.indice_dict["a"]


@pytest.mark.parametrize(
    ("layer", "rows", "message"),
    [
        (sp.SubMConv3d(4, 4, (1, 3, 3), indice_key="a"), 60, "made for kernel_size"),
        (sp.SubMConv3d(4, 4, 3, dilation=2, indice_key="a"), 60, "made for kernel_size"),
        (sp.SubMConv3d(4, 4, 3, indice_key="a"), 50, "made for 60 voxels"),
        (sp.SparseConv3d(4, 4, 3, indice_key="a"), 60, "already belongs"),
        (sp.SparseInverseConv3d(4, 4, 3, "a"), 60, "already belongs"),
        (sp.SparseInverseConv3d(4, 4, 3, "b"), 60, "needs the indice_key"),
        (sp.SubMConv3d(2, 4, 3), 60, r"features must have shape \(N, 2\)"),
        (sp.SubMConv2d(4, 4, 3), 60, "3 axes"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused(layer, rows, message):
    x = sp.SubMConv3d(4, 4, 3, indice_key="a")(scene(dtype=torch.float32))
    x.features, x.indices = x.features[:rows], x.indices[:rows]
    with pytest.raises(ValueError, match=message):
        layer(x)


def test_indices_may_be_changed_in_place_or_replaced_as_in_voxelnext():
    x, layer = scene(grid=(2, 4, 4, 4)), sp.SubMConv3d(4, 4, 3, bias=False).double()
    x.spatial_shape = [8, 8, 8]
    layer(x)
    x.indices[:, 1:] *= 2
    longer = x.replace_feature(torch.cat([x.features, x.features]))
    longer.indices = torch.cat([x.indices, x.indices + torch.tensor([0, 0, 0, 1]).int()])
    for y in (x, longer):
        want = DenseLayer(y.indices, (2, 8, 8, 8), 3)(y.features, layer.weight)
        assert_close(layer(y).features, want)


@pytest.mark.parametrize("kind", [sp.SubMConv3d, sp.SparseConv3d])
def test_indice_pairs_give_the_layers_result(kind, device):
    x, layer = scene(device), kind(4, 5, 3, bias=False, indice_key="a").to(device, torch.float64)
    y = layer(x)
    record, want = y.indice_dict["a"], torch.zeros_like(y.features)
    assert record.indice_pairs.shape == (2, 27, 60)
    assert record.indice_pairs.dtype == torch.int32
    for offset, count in enumerate(record.indice_pair_num):
        sources, targets = record.indice_pairs[:, offset, :count]
        assert (record.indice_pairs[:, offset, count:] == -1).all()
        want[targets] += x.features[sources] @ layer.weight.flatten(1, 3)[:, offset].T
    assert_close(y.features, want)


def test_the_tensors_conversions_and_sums(device):
    x = scene(device)
    assert_close(sp.ToDense()(x).cpu(), densified(x.features.cpu(), x.indices.cpu(), GRID))
    last = x.dense(channels_first=False)
    assert last.is_contiguous()
    assert x.dense().is_contiguous()
    assert_close(sp.SparseConvTensor.from_dense(last).dense(), x.dense())
    both = sp.ConcatTable().add(sp.Identity()).add(sp.SparseReLU())(x)
    assert_close(sp.AddTable()(both).features, x.features + x.features.relu())
    assert_close(sp.JoinTable()(both).features, torch.cat([x.features, x.features.relu()], 1))


def test_the_tensor_as_trellis_uses_it():
    indices = random_coords(5, GRID).int()
    x = sp.SparseConvTensor(
        torch.ones(5, 6), indices, list(torch.tensor(GRID[1:])), 2, None, None, {}
    )
    x._features = torch.ones(5, 2, 3)
    assert x.features.shape == (5, 2, 3)
    assert x.spatial_shape == [7, 6, 9]
    copied = (
        "grid voxel_num benchmark benchmark_record thrust_allocator _timer force_algo int8_scale"
    )
    assert {*copied.split(), "replace_feature"} <= set(dir(x))


def block():
    conv = sp.SparseConv3d(4, 8, 3, 2, 1, bias=False, algo=sp.ConvAlgo.Native)
    return sp.SparseSequential(OrderedDict(conv=conv, norm=nn.BatchNorm1d(8)), relu=nn.ReLU())


@pytest.mark.parametrize("training", [True, False])
def test_a_fused_block_equals_one_whose_hooks_forbid_it(training, device):
    x, fused = scene(device), block().to(device, torch.float64).train(training)
    plain, seen = copy.deepcopy(fused), []
    plain[1].register_forward_hook(lambda module, inputs, output: seen.append(output))
    got, want = fused(x).features, plain(x).features
    assert seen[0].min() < 0
    assert "Relu" in want.grad_fn.name()
    assert "Relu" not in got.grad_fn.name()
    assert_close(got, want)
    assert_close(fused.state_dict(), plain.state_dict())
    grad = torch.randn_like(got)
    assert_close(
        torch.autograd.grad(got, [x.features, *fused.parameters()], grad),
        torch.autograd.grad(want, [x.features, *plain.parameters()], grad),
    )


def test_eval_under_autocast(device):
    x, net = scene(device, dtype=torch.float32), block().to(device).eval()
    with torch.autocast(device, torch.bfloat16):
        y = net(x).features
    assert y.dtype == torch.bfloat16
    assert_close(y.float(), net(x).features, rtol=0.02, atol=0.02)


def test_no_voxels_give_no_rows_and_zero_gradients(device):
    net = sp.SparseSequential(block(), nn.Linear(8, 3), sp.SubMConv3d(3, 2, 3), sp.ToDense())
    grid = net.to(device)(scene(device, rows=0, dtype=torch.float32))
    assert grid.shape == (2, 2, 4, 3, 5)
    assert not grid.any()
    assert not any(grad.any() for grad in torch.autograd.grad(grid.sum(), list(net.parameters())))


def test_a_network_pickles_and_mmdetection3d_can_hook_its_loading(monkeypatch):
    x, net, loaded = scene(), block().double(), []
    assert_close(pickle.loads(pickle.dumps(net))(x).features, net(x).features)
    monkeypatch.setattr(sp.SparseModule, "_load_from_state_dict", lambda m, *_: loaded.append(m))
    net.load_state_dict(net.state_dict())
    assert loaded == [net, net.conv]
    assert list(net.conv.state_dict()) == ["weight"]
