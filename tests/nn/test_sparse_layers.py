"""`SparseTensor` and the layers on it."""

import copy
import gc
import weakref

import pytest
import torch
from support import Recorder, assert_near, assert_same
from support.sparse_reference import DenseLayer, densified, random_coords
from torch.nn.parallel.distributed import _find_tensors
from torch.utils._pytree import tree_leaves, tree_map

from pointops import nn

GRID = (2, 8, 8, 12)


def scene(device="cpu", dtype=torch.float32, count=150, unique=True):
    coords = random_coords(count, GRID, unique=unique).to(device)
    return nn.SparseTensor(torch.randn(count, 4).to(device, dtype), coords, GRID)


class UNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.SubmanifoldConv(4, 8, bias=False), nn.BatchNorm(8, relu=True)
        self.inner = torch.nn.Sequential(
            nn.SparseConv(8, 16, 3, stride=2, padding=1),
            nn.SparsePool(2),
            nn.SubmanifoldConv(16, 16, groups=16),
            torch.nn.GELU(),
            nn.SparseInverseConv(16, 16, 2),
            nn.SparseInverseConv(16, 8, 3),
        )
        self.last, self.head = nn.SubmanifoldConv(16, 8), torch.nn.Linear(8, 3)

    def forward(self, x):
        x = self.norm(self.stem(x))
        return self.head(x + self.last(torch.cat([x, self.inner(x)], dim=1))).features

    def densely(self, x):
        def apply(dense, layer, features):
            return dense(features, layer.weight) + layer.bias

        down, _, middle, _, up, last_up = self.inner
        same = DenseLayer(x.coords, GRID, 3)
        first = DenseLayer(x.coords, GRID, 3, "regular", stride=2, padding=1)
        second = DenseLayer(first.coords, first.grid_shape, 2, "regular", stride=2)
        skip = same(x.features, self.stem.weight)
        skip = torch.nn.functional.batch_norm(
            skip, None, None, self.norm.weight, self.norm.bias, True
        ).relu()
        y = second.pool(apply(first, down, skip), "max")
        y = torch.nn.functional.gelu(
            apply(DenseLayer(second.coords, second.grid_shape, 3), middle, y)
        )
        y = apply(first.inverse, last_up, apply(second.inverse, up, y))
        return self.head(skip + apply(same, self.last, torch.cat([skip, y], 1)))


def outcome(model, forward, x):
    result = forward(x)
    return result.detach(), *torch.autograd.grad(result.square().sum(), list(model.parameters()))


def test_a_unet_is_the_dense_one(device):
    model, x = UNet().double(), scene(dtype=torch.float64)
    expected = outcome(model, model.densely, x)
    model = copy.deepcopy(model).to(device)
    moved = nn.SparseTensor(x.features.to(device), x.coords.to(device), GRID)
    for value, wanted in zip(outcome(model, model, moved), expected, strict=True):
        assert_near(value, wanted, 1e-10)


def test_a_transposed_layer_is_the_dense_one(device):
    layer, x = (
        nn.SparseConvTranspose(4, 6, 3, 2, 1, 1).to(device, torch.float64),
        scene(device, torch.float64),
    )
    dense = DenseLayer(x.coords, GRID, 3, "transposed", stride=2, padding=1, output_padding=1)
    result = layer(x)
    assert_same(result.coords.cpu(), dense.coords)
    assert_near(
        result.features, dense(x.features.cpu(), layer.weight.cpu()) + layer.bias.cpu(), 1e-12
    )


def test_each_map_is_made_once():
    def maps_made():
        with Recorder() as recorder:
            model(x)
        return sum(op.name().endswith("_map") for op, _ in recorder.calls)

    model, x = UNet(), scene()
    assert [maps_made(), maps_made()] == [4, 0]


def test_maps_are_freed_without_the_garbage_collector():
    x = scene()
    gc.disable()
    try:
        UNet()(x)
        maps = [weakref.ref(m) for m, _ in x._sites.maps.values()]
        del x
        assert [m() for m in maps] == [None, None]
    finally:
        gc.enable()


def test_with_its_maps_built_a_network_compiles_whole(device):
    model = UNet().to(device, torch.float64)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for count in (150, 170):
        x = scene(device, torch.float64, count)
        for wanted, value in zip(
            outcome(model, model, x), outcome(model, compiled, x), strict=True
        ):
            assert_near(value, wanted, 1e-10)


@pytest.mark.cuda
def test_with_its_maps_built_a_network_is_captured():
    model, x = UNet().cuda(), scene("cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        outcome(model, model, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = outcome(model, model, x)
    x.features.normal_()
    graph.replay()
    assert_same(captured, outcome(model, model, x))


def test_maps_made_for_inference_still_train():
    model, x = UNet(), scene()
    expected = outcome(model, model, nn.SparseTensor(x.features, x.coords, GRID))
    with torch.inference_mode():
        model(x)
    assert_same(outcome(model, model, x), expected)


def test_an_export_or_a_transform_leaves_no_maps_behind():
    class OnFixedVoxels(torch.nn.Module):
        def forward(self, features):
            return self.layer(x.with_features(features)).features

    model, x = OnFixedVoxels(), scene()
    model.layer = nn.SubmanifoldConv(4, 4)
    exported = torch.export.export(model, (x.features,)).module()
    torch.func.grad(lambda features: model(features).sum())(x.features)
    assert_same(model.layer(copy.deepcopy(x)).features, exported(x.features))


def test_pytorch_finds_the_features_inside():
    """DDP would otherwise skip its all-reduce, and a checkpoint would lose the GPU's generator."""
    x = scene()
    for found in (list(_find_tensors(x)), tree_leaves(x)):
        assert [tensor is x.features for tensor in found] == [True]
    assert_same(tree_map(torch.neg, x).dense(), -x.dense())


@pytest.mark.parametrize(
    "name", ["ReLU6", "PReLU", "Mish", "Hardswish", "SELU", "Softplus", "Tanh"]
)
def test_an_activation_acts_on_the_features(name):
    activation, x = getattr(torch.nn, name)(), scene()
    assert_same(activation(x).features, activation(x.features))


def test_dense_has_the_first_row_of_each_cell(device):
    x = scene(device, count=900, unique=False)
    features = x.features.requires_grad_()
    found, expected = x.dense(), densified(features.cpu(), x.coords.cpu(), GRID).to(device)
    assert found.is_contiguous()
    assert_same(found, expected)
    assert_same(*(torch.autograd.grad(grid.square().sum(), features) for grid in (found, expected)))


def test_the_norm_takes_a_sparse_residual(device):
    norm, x = nn.BatchNorm(4, relu=True).to(device), scene(device)
    other = x.with_features(torch.randn_like(x.features))
    assert_same(norm(x, other).features, norm(x.features, other.features))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + scene(), ValueError, "the same voxels"),
        (lambda x: torch.cat([x, scene()], 1), ValueError, "the same voxels"),
        (lambda x: torch.cat([x, x]), TypeError, "torch.cat"),
        (lambda x: x + x.features, TypeError, "only with another"),
        (lambda x: x.with_features(x.features[1:]), ValueError, "a row for each voxel"),
        (lambda x: nn.SparseTensor(x.features, x.coords, GRID[1:]), ValueError, "coords must have"),
        (
            lambda x: nn.SparseTensor(x.features, x.coords, (1, 1, 1, 1)).dense(),
            ValueError,
            "within",
        ),
        (lambda x: nn.SubmanifoldConv(4, 4)(x.features), TypeError, "must be a SparseTensor"),
        (lambda x: nn.SubmanifoldConv(2, 4)(x), ValueError, "must have 2 channels"),
        (lambda x: nn.SubmanifoldConv(4, 4, dims=2)(x), ValueError, "Give the layer dims=3"),
        (lambda x: nn.SubmanifoldConv(4, 4, 2), ValueError, "kernel_size must be odd"),
        (lambda x: nn.SparseConv(4, 6, 2, groups=4), ValueError, "groups must divide"),
        (lambda x: nn.SparseInverseConv(4, 4, 2)(x), ValueError, "must follow a layer that made"),
        (lambda x: nn.SparseInverseConv(4, 4, 3)(nn.SparsePool(2)(x)), ValueError, "to undo"),
        (lambda x: torch.nn.BatchNorm1d(4)(x), TypeError, "use pointops.nn.BatchNorm"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(scene())
