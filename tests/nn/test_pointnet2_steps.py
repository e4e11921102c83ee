"""What the adapters' PointNet++ modules do between their searches and their MLPs."""

import pytest
import torch
from support import assert_near, assert_same

from pointops._ops.norm import pointnet2


def test_empty_slots_repeat_the_first_hit(device):
    xyz = torch.tensor([[[5.0, 0, 0], [0, 1, 0], [0, 0, 2]], [[1, 0, 0], [0, 1, 0], [9, 9, 9]]])
    centres = torch.tensor([[[0.0, 0, 1], [0, -9, 0]], [[9, 9, 8], [0, 0, 0]]])
    clouds = xyz.to(device), centres.to(device)
    idx, offsets = pointnet2.filled_with_offsets(*clouds, pointnet2.first_in_balls(*clouds, 1.5, 3))
    assert idx.tolist() == [[[1, 2, 1], [0, 0, 0]], [[2, 2, 2], [0, 1, 0]]]
    assert_same(offsets.cpu(), xyz[torch.arange(2)[:, None, None], idx.cpu()] - centres[:, :, None])


@pytest.mark.parametrize("least_sum", [0, 1e-8])
def test_weights_of_fewer_than_three_neighbours(device, least_sum):
    fine = torch.tensor([[[1.0, 0, 0], [4, 0, 0], [torch.nan, 0, 0]]], device=device)
    coarse = torch.tensor([[[4.0, 0, 0], [0, 0, 0]]], device=device)
    idx, weight = pointnet2.three_weights(fine, coarse, least_sum)
    assert idx.tolist() == [[[1, 0, 0], [0, 1, 0], [0, 0, 0]]]
    without_any = [0 if least_sum else torch.nan] * 3
    assert_near(weight[0], torch.tensor([[0.75, 0.25, 0], [1, 0, 0], without_any]), 1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("points", "widths"), [(130, [70, 1, 64]), (1, [5]), (0, [3, 2])])
@pytest.mark.parametrize("create_graph", [False, True])
def test_joined_and_transposed(device, dtype, points, widths, create_graph):
    parts = [torch.randn(3, points, c).to(device, dtype).requires_grad_() for c in widths]
    joined = pointnet2.join_transposed(*parts)
    assert joined.is_contiguous()
    assert_same(joined, torch.cat(parts, 2).mT)
    grad = torch.randn_like(joined).requires_grad_()
    grads = torch.autograd.grad(joined, parts, grad, create_graph=create_graph)
    assert_same(torch.cat(grads, 2).mT, grad)
    if create_graph:
        assert_same(torch.autograd.grad(grads, grad, parts)[0], joined)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, 3:],
        lambda x: x[:, 5:6],
        lambda x: x[:, :, 3:],
        lambda x: x[::2],
        lambda x: x[:1].expand_as(x),
        lambda x: x[:, ::2],
        lambda x: x.mT,
    ],
    ids=["rows", "one row", "columns", "clouds", "expanded", "every other row", "transposed"],
)
def test_views_are_transposed_in_both_passes(device, dtype, view):
    part, grad = (view(torch.randn(3, 70, 131).to(device, dtype)) for _ in range(2))
    assert_same(pointnet2.join_transposed(part), part.mT)
    tracked = part.mT.contiguous().requires_grad_()
    [found] = torch.autograd.grad(pointnet2.join_transposed(tracked), tracked, grad)
    assert_same(found, grad.mT)
