"""The autograd nodes in C++ refuse a gradient with a tangent, which their kernels would drop."""

import pytest
import torch
from torch.autograd import forward_ad

import pointops


def convolved(x):
    coords = torch.arange(len(x), device=x.device)[:, None] * torch.ones(4).to(x).long()
    neighbors = pointops.kernel_map(coords, (len(x),) * 4, 3)
    return pointops.sparse_conv(x, x.new_ones(2, 3, 3, 3, 3), neighbors)


CALLS = {
    "norm": lambda x: pointops.nn.BatchNorm(3).to(x)(x),
    "mlp": lambda x: pointops.nn.EdgeConv(3, [4]).to(x)(x, pointops.knn(x, x, 2).idx),
    "chamfer": lambda x: pointops.chamfer_distance(x, x.detach() + 1),
    "sparse convolution": convolved,
}


@pytest.mark.parametrize("name", CALLS)
def test_a_dual_gradient_raises(device, name):
    x = torch.rand(5, 3, device=device, requires_grad=True)
    y = CALLS[name](x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        torch.autograd.grad(y, x, forward_ad.make_dual(torch.ones_like(y), torch.ones_like(y)))
