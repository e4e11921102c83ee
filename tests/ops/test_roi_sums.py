"""Long float32 sums in the ROI ops: many points in a region, and many regions around a point."""

import pytest
import torch
from support import assert_near, assert_same

from pointops import roi_avg_pool, roi_grid_pool, roi_mask, roi_pool


def unit_boxes(count, device):
    boxes = torch.tensor([[0.5, 0.5, 0.5, 2, 2, 2, 0]], device=device).repeat(count, 1)
    return boxes, torch.zeros(count, dtype=torch.int64, device=device)


def one_cell_pool(*inputs, reduce):
    return roi_grid_pool(*inputs, 1, reduce=reduce).flatten(1)


POOLS = pytest.mark.parametrize("pool", [roi_pool, one_cell_pool])


@POOLS
@pytest.mark.parametrize("reduce", ["mean", "sum"])
def test_millions_of_points_in_one_box(device, pool, reduce):
    points = 4_000_000 if pool is roi_pool else 1_000_000
    xyz = torch.rand(1, points, 3, device=device)
    features = torch.full((1, points, 2), 0.1, device=device)
    pooled = pool(xyz, features, *unit_boxes(1, device), reduce=reduce)
    assert_near(pooled, getattr(features.double(), reduce)(1), 1e-5)


@pytest.mark.parametrize("reduce", ["mean", "sum", "max"])
@pytest.mark.parametrize("channels", [3, pytest.param(130, marks=pytest.mark.cuda)])
def test_a_few_boxes_in_large_scenes(device, reduce, channels):
    """On CUDA, several blocks then share each box. Small whole features make the maxima tie."""
    xyz = torch.rand(2, 70_001, 3, device=device)
    features = torch.randint(9, (2, 70_001, channels), device=device).float().requires_grad_()
    boxes, scenes = unit_boxes(3, device)
    boxes[1, 3], boxes[2, 0], scenes[1] = 0.01, 9, 1
    mask = roi_mask(xyz, boxes, scenes).bool()
    rows = [features[scene][mask[scene]] for scene in range(2)]
    pooled = [r.max(0).values if reduce == "max" else getattr(r, reduce)(0) for r in rows]
    expected = torch.stack([*pooled, torch.zeros_like(pooled[0])])
    actual = roi_pool(xyz, features, boxes, scenes, reduce=reduce)
    assert_near(actual, expected, 1e-6)
    assert_near(*(torch.autograd.grad(v.sum(), features)[0] for v in (actual, expected)), 1e-6)
    if reduce == "mean":
        assert_same(roi_avg_pool(features, mask, scenes), actual)


@POOLS
def test_the_gradient_of_a_point_in_very_many_boxes(device, pool):
    xyz = torch.rand(1, 2, 3, device=device)
    features = torch.ones(1, 2, 1, device=device, requires_grad=True)
    pooled = pool(xyz, features, *unit_boxes(30_000, device), reduce="sum")
    pooled.backward(torch.full_like(pooled, 0.1))
    assert_near(features.grad, torch.full_like(features, 3000), 1e-6)
