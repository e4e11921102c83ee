"""`roi_grid_pool` and `roi_points`."""

import math

import pytest
import torch
from support import assert_near, assert_same, reference

from pointops import group, roi_grid_pool, roi_points, roi_pool

REDUCES = pytest.mark.parametrize("reduce", ["mean", "sum", "max"])


def shuffled_scene(points, regions, device):
    xyz = torch.rand(2, points, 3, dtype=torch.float64) * 4
    boxes = torch.rand(regions, 7, dtype=torch.float64) * torch.tensor([4, 4, 4, 5, 5, 5, 7])
    return xyz.to(device), boxes.to(device), torch.randint(2, (regions,)).to(device)


def cell_masks(xyz, boxes, indices, grid, max_points):
    """(R * cells, N)."""
    x, y, z = (xyz[indices] - boxes[:, None, :3]).unbind(2)
    cos, sin = boxes[:, 6:].cos(), boxes[:, 6:].sin()
    local = torch.stack([x * cos + y * sin, y * cos - x * sin, z], 2)
    sizes = torch.tensor(grid, device=xyz.device)
    i, j, k = (
        ((local / boxes[:, None, 3:6] + 0.5) * sizes).long().clamp(0 * sizes, sizes - 1).unbind(2)
    )
    cells = torch.arange(math.prod(grid), device=xyz.device)[:, None]
    masks = ((i * grid[1] + j) * grid[2] + k)[:, None] == cells
    masks &= reference.roi_mask(xyz, boxes, indices)[:, None]
    return (masks & (masks.cumsum(2) <= (max_points or math.inf))).flatten(0, 1)


@REDUCES
@pytest.mark.parametrize(
    ("points", "regions", "channels", "grid", "max_points"),
    [
        (33, 1100, 1, (1, 1, 1), 2),
        (700, 9, 33, (3, 4, 2), None),
        (1500, 5, 16, (6, 6, 6), 1),
        (20001, 4, 3, (2, 1, 3), None),
        (20001, 4, 3, (2, 1, 3), 300),
    ],
)
def test_each_cell_pools_its_points(backend, reduce, points, regions, channels, grid, max_points):
    xyz, boxes, indices = shuffled_scene(points, regions, backend)
    features = torch.randint(-9, 3, (2, points, channels)).float().to(backend).requires_grad_()
    pooled = roi_grid_pool(
        xyz, features, boxes, indices, grid, reduce=reduce, max_points=max_points
    )
    assert pooled.shape == (regions, *grid, channels)
    masks = cell_masks(xyz, boxes, indices, grid, max_points)
    expected = reference.pool(features, masks, indices.repeat_interleave(math.prod(grid)), reduce)
    weights = torch.randn_like(pooled)
    assert_near(pooled, expected.view_as(pooled), 1e-6)
    assert_near(
        *torch.autograd.grad(pooled, features, weights),
        *torch.autograd.grad(expected, features, weights.view_as(expected).to(expected.dtype)),
        1e-5,
    )


@REDUCES
def test_one_cell_is_roi_pool_for_odd_features_too(backend, reduce):
    xyz, boxes, indices = shuffled_scene(60, 50, backend)
    odd = torch.tensor([math.nan, math.inf, -math.inf, -math.inf, *range(9)])
    features = odd[torch.randint(len(odd), (2, 60, 4))].to(backend).requires_grad_()
    actual = roi_grid_pool(xyz, features, boxes, indices, 1, reduce=reduce).flatten(1)
    expected = roi_pool(xyz, features, boxes, indices, reduce=reduce)
    assert_near(actual, expected, 1e-6)
    grads = (torch.autograd.grad(pooled.sum(), features)[0] for pooled in (actual, expected))
    assert_near(*grads, 1e-6)


def test_a_negative_maximum_beside_an_empty_cell(backend):
    xyz = torch.tensor([[[9.0, 0, 0], [-1, 0, 0]]], device=backend)
    features = torch.tensor([[[5.0], [-3]]], device=backend, requires_grad=True)
    boxes = torch.tensor([[0.0, 0, 0, 4, 1, 1, 0]], device=backend)
    pooled = roi_grid_pool(xyz, features, boxes, torch.tensor([0], device=backend), (2, 1, 1))
    pooled.sum().backward()
    assert pooled.flatten().tolist() == [-3, 0]
    assert features.grad.flatten().tolist() == [0, 1]


def test_points_on_the_faces_join_the_outer_cells(backend):
    xyz = torch.tensor([[[-1.000005, -1, -1], [1.000005, 1, 1]]], device=backend)
    boxes = torch.tensor([[0.0, 0, 0, 2, 2, 2, 0]], device=backend)
    pooled = roi_grid_pool(xyz, xyz[..., 2:], boxes, torch.tensor([0], device=backend), 2)
    assert pooled.flatten().tolist() == [-1, 0, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("points", [1, 33, 1025, 40001])
@pytest.mark.parametrize("max_points", [1, 70, 9000])
def test_roi_points_lists_the_first_rows(backend, points, max_points):
    xyz, boxes, indices = shuffled_scene(points, 12, backend)
    idx, count = roi_points(xyz, boxes, indices, max_points)
    grouped = group(xyz.flatten(0, 1), idx)
    for region, mask in enumerate(reference.roi_mask(xyz, boxes, indices)):
        inside = mask.nonzero()[:max_points, 0]
        assert count[region] == len(inside)
        assert_same(idx[region, : len(inside)], inside + indices[region] * points)
        assert (idx[region, len(inside) :] == -1).all()
        assert_same(grouped[region, : len(inside)], xyz[indices[region], inside])


@pytest.mark.parametrize("grid", [0, -2, (2, 2), (-2, -2, 2), 257, (2**40, 2**40, 1), 10**30])
def test_absurd_grids_are_refused(grid):
    xyz, boxes, indices = shuffled_scene(5, 2, "cpu")
    with pytest.raises(ValueError, match="grid must"):
        roi_grid_pool(xyz, xyz, boxes, indices, grid)


def test_absurd_sizes_are_refused():
    xyz, boxes, indices = shuffled_scene(5, 30000, "cpu")
    with pytest.raises(ValueError, match="grid must leave the result at most"):
        roi_grid_pool(xyz, xyz, boxes, indices, 256)
    with pytest.raises(ValueError, match="max_points must be 1 or more"):
        roi_grid_pool(xyz, xyz, boxes, indices, 2, max_points=0)
    for max_points in (0, 10**9, 10**12):
        with pytest.raises(ValueError, match="max_points must"):
            roi_points(xyz, boxes, indices, max_points)
