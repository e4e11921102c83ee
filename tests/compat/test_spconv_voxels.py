"""spconv's voxel generators, beside a loop over the points."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pointops.compat.spconv import tensorview, utils
from pointops.compat.spconv.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id

SIZE, BOUNDS, MAX_VOXELS, MAX_POINTS = [1, 0.5, 2], np.array([0, -1, 0, 4, 0.5, 4]), 15, 3


@pytest.fixture
def points():
    cloud = np.random.default_rng(0).uniform([-1, -1, 0, 0], [5, 1, 4, 1], (90, 4))
    cloud[0, :3] = 4, 0, 1  # The upper bound is outside.
    return cloud.astype(np.float32)


def by_a_loop(points):
    members, ids = {}, []
    for point in points:
        cell = tuple(np.floor((point[:3] - BOUNDS[:3]) / SIZE).astype(int)[::-1])
        if (
            (point[:3] >= BOUNDS[:3]).all()
            and (point[:3] < BOUNDS[3:]).all()
            and (cell in members or len(members) < MAX_VOXELS)
        ):
            members.setdefault(cell, []).append(point)
        ids.append(list(members).index(cell) if cell in members else -1)
    kept = [np.array(rows[:MAX_POINTS]) for rows in members.values()]
    voxels = np.stack([np.pad(rows, ((0, MAX_POINTS - len(rows)), (0, 0))) for rows in kept])
    return voxels, np.int32(list(members)), np.int32([len(rows) for rows in kept]), np.array(ids)


def test_the_generators_for_arrays(points):
    generator = utils.Point2VoxelCPU3d(SIZE, BOUNDS, 4, MAX_VOXELS, MAX_POINTS)
    old = utils.VoxelGenerator(SIZE, BOUNDS, MAX_POINTS, MAX_VOXELS)
    named = utils.VoxelGeneratorV2(SIZE, BOUNDS, MAX_POINTS).generate(points, MAX_VOXELS)
    assert generator.grid_size == [2, 3, 4]
    assert old.grid_size.tolist() == [4, 3, 2]
    for parts in (
        [part.numpy() for part in generator.point_to_voxel(tensorview.from_numpy(points))],
        old.generate(points),
        [named[key] for key in ("voxels", "coordinates", "num_points_per_voxel")],
    ):
        for got, want in zip(parts, by_a_loop(points)[:3], strict=True):
            assert_array_equal(got, want, strict=True)
    assert_array_equal(named["voxel_point_mask"].sum((1, 2)), named["num_points_per_voxel"])
    assert old.generate(points + 100)[0].shape == (0, MAX_POINTS, 4)


def test_the_generator_for_tensors(points, device):
    generator = PointToVoxel(SIZE, BOUNDS, 4, MAX_VOXELS, MAX_POINTS, device)
    cloud, expected = torch.from_numpy(points).to(device), by_a_loop(points)
    parts = generator.generate_voxel_with_id(cloud)
    for got, want in zip(parts, expected, strict=True):
        assert_array_equal(got.cpu().numpy(), want, strict=True)
    voxels, _, counts, ids = expected
    filled = generator(cloud, empty_mean=True)[0].cpu().numpy()
    assert counts.min() < MAX_POINTS
    assert_allclose(filled.mean(1), voxels.sum(1) / counts[:, None], atol=1e-6)
    spread = gather_features_by_pc_voxel_id(parts[2], parts[3], -7)
    assert_array_equal(spread.cpu().numpy(), np.where(ids < 0, -7, counts[ids]))
    with pytest.raises(ValueError, match=r"pc must have shape \(N, 4\)"):
        generator(cloud[:, :3])
