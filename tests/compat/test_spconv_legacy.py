"""The layers of spconv 1.x, whose weights are (*kernel_size, in, out)."""

import pytest
import torch
from support.sparse_reference import DenseLayer, random_coords
from torch import nn
from torch.testing import assert_close

from pointops.compat import spconv

GRID = (2, 5, 6, 7)


@pytest.fixture
def x(device):
    features = torch.randn(150, 4, device=device, dtype=torch.float64)
    return spconv.SparseConvTensor(features, random_coords(150, GRID).int().to(device), GRID[1:], 2)


def test_a_checkpoint_loads_and_trains(x):
    weights = [torch.randn(2, 2, 2, *pair).double().requires_grad_() for pair in [(4, 6), (6, 3)]]
    net = spconv.SparseSequential(
        spconv.SparseConv3d(4, 6, 2, stride=2, bias=False, indice_key="d", use_hash=True),
        spconv.SparseInverseConv3d(6, 3, 2, indice_key="d", bias=False),
    ).to(x.features)
    net.load_state_dict({"0.weight": weights[0], "1.weight": weights[1]})
    dense = DenseLayer(x.indices, GRID, 2, "regular", stride=2)
    down, up = (weight.movedim(-1, 0) for weight in weights)
    got, want = net(x).features.cpu(), dense.inverse(dense(x.features.cpu(), down), up)
    assert_close(got, want)
    grads = torch.autograd.grad(got.square().sum(), list(net.parameters()))
    assert_close(grads, torch.autograd.grad(want.square().sum(), weights), check_device=False)


def test_a_kernel_of_one_keeps_its_rows_whatever_its_stride(x):
    layer = spconv.SparseConv3d(4, 6, 1, stride=2, bias=False).to(x.features)
    assert_close(layer(x).features, x.features @ layer.weight[0, 0, 0])


@pytest.mark.parametrize("kernel", [(3, 1, 3), (3, 3, 3)])
def test_a_key_serves_another_kernel_on_a_sibling_branch_as_in_cylinder3d(x, kernel):
    spconv.SubMConv3d(4, 4, (1, 3, 3), indice_key="a").to(x.features)(x)
    layer = spconv.SubMConv3d(4, 5, kernel, bias=False, indice_key="a").to(x.features)
    first_nine = layer.weight.cpu().view(-1, 4, 5)[:9].view(1, 3, 3, 4, 5).movedim(-1, 0)
    want = DenseLayer(x.indices, GRID, (1, 3, 3))(x.features.cpu(), first_nine)
    assert_close(layer(x).features.cpu(), want)
    with pytest.raises(ValueError, match="made for kernel_size"):
        spconv.SubMConv3d(4, 5, (3, 1, 1), indice_key="a")(x)


def test_a_dense_layer_changes_its_input_only_in_the_old_container(x):
    spconv.pytorch.SparseSequential(nn.ReLU())(x)
    assert x.features.min() < 0
    spconv.SparseSequential(nn.ReLU())(x)
    assert x.features.min() == 0
