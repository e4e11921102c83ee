"""PVCNN's backend, against loops and PyTorch's own sampling of grids."""

import pytest
import torch
from support import assert_near, assert_same, on_a_grid
from support.compiled_calls import ball, farthest, gradient, squared_distances

from pointops.compat import pvcnn


def test_searches_take_coordinates_channels_first(call):
    xyz, centres = on_a_grid(2, 40, 3, cells=5), on_a_grid(2, 6, 3, cells=5)
    xyz[:, 0], xyz[:, 7], centres[1, 2] = 2, 0, 50  # The farthest point is at the origin.
    sample = call(pvcnn.furthest_point_sampling, xyz.mT, 9)
    assert_same(sample, torch.tensor([farthest(cloud, 9) for cloud in xyz]).int())
    balls = [[ball(c, xyz[b], 0.5, 5) or [0] * 5 for c in centres[b]] for b in range(2)]
    assert_same(call(pvcnn.ball_query, centres.mT, xyz.mT, 0.5, 5), torch.tensor(balls).int())


@pytest.mark.parametrize(("name", "shape"), [("gather_features", (2, 6)), ("grouping", (2, 6, 3))])
def test_indexing(call, name, shape):
    features, idx = torch.randn(2, 4, 9), torch.randint(9, shape, dtype=torch.int32)

    def indexed(features):
        return torch.stack([features[b][:, idx[b]] for b in range(2)])

    out = call(getattr(pvcnn, f"{name}_forward"), features, idx)
    assert_same(out, indexed(features))
    grad = torch.randn_like(out)
    found = call(getattr(pvcnn, f"{name}_backward"), grad, idx, 9)
    assert_near(found, gradient(indexed, features, grad), 1e-6)


def test_voxel_means(call):
    features, coords = torch.randn(2, 4, 30), torch.randint(3, (2, 3, 30), dtype=torch.int32)
    expected_cells = coords[:, 0] * 9 + coords[:, 1] * 3 + coords[:, 2]
    members = (expected_cells[..., None] == torch.arange(27)).float()

    def means(features):
        return features @ members / members.sum(1, keepdim=True).clamp(min=1)

    out, cells, counts = call(pvcnn.avg_voxelize_forward, features, coords, 3)
    assert_near(out, means(features), 1e-6)
    assert out.is_contiguous()  # The wrapper views it as a cube.
    assert_same(cells, expected_cells)
    assert_same(counts, members.sum(1).int())
    grad = torch.randn_like(out)
    found = call(pvcnn.avg_voxelize_backward, grad, cells, counts)
    assert_near(found, gradient(means, features, grad), 1e-6)


def test_trilinear_sampling(call):
    grid, coords = torch.randn(2, 5, 64), torch.rand(2, 3, 20) * 3
    coords[0, :, 0], coords[0, :, 1] = torch.tensor([1.25, 3, 0.5]), 3

    def sampled(grid):
        places = (coords.mT.flip(2) / 1.5 - 1)[:, None, None]
        cubes = grid.view(2, 5, 4, 4, 4)
        return torch.nn.functional.grid_sample(cubes, places, align_corners=True).flatten(2)

    out, corners, weights = call(pvcnn.trilinear_devoxelize_forward, 4, True, coords, grid)
    assert_near(out, sampled(grid), 1e-5)
    assert corners[0, :, 0].tolist() == [28, 29, 28, 29, 44, 45, 44, 45]
    assert weights[0, :, 0].tolist() == [0.375, 0.375, 0, 0, 0.125, 0.125, 0, 0]
    grad = torch.randn_like(out)
    found = call(pvcnn.trilinear_devoxelize_backward, grad, corners, weights, 4)
    assert_near(found, gradient(sampled, grid, grad), 1e-5)
    assert_same(call(pvcnn.trilinear_devoxelize_forward, 4, False, coords, grid)[0], out)


@pytest.mark.parametrize("count", [2, 7])
def test_interpolation_goes_by_inverse_squared_distance(call, count):
    points, centres = torch.rand(2, 12, 3), torch.rand(2, count, 3)
    features, points[:, 0] = torch.randn(2, 4, count), centres[:, 1]
    dist, nearest = squared_distances(points, centres).topk(min(count, 3), largest=False)
    table = torch.zeros(2, 12, count).scatter(2, nearest, 1 / dist.clamp(min=1e-10))
    table /= table.sum(2, keepdim=True)

    forward = pvcnn.three_nearest_neighbors_interpolate_forward
    out, idx, weights = call(forward, points.mT, centres.mT, features)
    assert_near(out, features @ table.mT, 1e-5)
    assert_same(idx[:, :count], nearest.mT.int())
    grad = torch.randn_like(out)
    found = call(pvcnn.three_nearest_neighbors_interpolate_backward, grad, idx, weights, count)
    assert_near(found, grad @ table, 1e-5)


@pytest.mark.parametrize("outside", [-1, 4])
def test_a_point_outside_the_grid_is_refused(outside):
    coords = torch.tensor([[[1], [1], [outside]]])
    with pytest.raises(ValueError, match=r"coords must lie in \[0, 3\]"):
        pvcnn.avg_voxelize_forward(torch.ones(1, 2, 1), coords, 4)
    with pytest.raises(ValueError, match=r"coords must lie in \[0, 3\]"):
        pvcnn.trilinear_devoxelize_forward(4, True, coords.float(), torch.ones(1, 2, 64))
