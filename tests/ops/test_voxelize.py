import math
import pickle

import numpy as np
import pytest
import torch
from support import assert_same, assert_trips_on_the_gpu
from support.voxelize_reference import voxelize_in_a_loop

import pointops
from pointops import voxelize

KITTI = {"voxel_size": (0.05, 0.05, 0.1), "bounds": (0, -40, -3, 70.4, 40, 1)}


def assert_like_the_loop(xyz, **options):
    expected = voxelize_in_a_loop(xyz, **options)
    assert_same([part.cpu() for part in voxelize(xyz, **options)[: len(expected)]], list(expected))


def test_a_kept_voxel_takes_points_after_the_limit_is_reached(backend):
    xyz = torch.tensor([[0.1, 0, 0], [1.1, 0, 0], [0.2, 0, 0]], device=backend)
    voxels = voxelize(xyz, (1, 1, 1), (0, 0, 0, 2, 1, 1), max_voxels=1, max_points=3)
    assert voxels.idx.tolist() == [[0, 2, -1]]
    assert voxels.inverse.tolist() == [0, -1, 0]
    assert voxels.count.tolist() == [2]


def test_points_on_boundaries_go_by_a_true_division(backend, dtype):
    """Scanners give millimetres, so many points lie on one."""
    xyz = torch.randint(-300, 900, (20000, 3)).to(dtype) / torch.tensor([20, 20, 200])
    size = torch.tensor(KITTI["voxel_size"], dtype=dtype)
    assert ((xyz / size).floor() != (xyz * (1 / size)).floor()).any()
    assert_like_the_loop(xyz.to(backend), **KITTI, max_points=2)


@pytest.mark.parametrize("limits", [{}, {"max_voxels": 0}, {"max_voxels": 40, "max_points": 5}])
def test_many_clouds_of_all_sizes(backend, limits):
    sizes = torch.tensor([0, 0, 255, 256, 257, 0, 9000, *[3] * 1100, 0])
    xyz, offsets = torch.rand(int(sizes.sum()), 3).to(backend), sizes.cumsum(0).to(backend)
    assert_like_the_loop(
        xyz, voxel_size=(0.1, 0.2, 0.3), bounds=(0, 0, 0, 1, 1, 1), offsets=offsets, **limits
    )


def test_all_points_in_one_voxel(device):
    voxels = voxelize(torch.rand(300_000, 3, device=device) / 30, **KITTI, max_points=200_000)
    assert voxels.count.tolist() == [300_000]
    assert_same(voxels.idx[0].cpu(), torch.arange(200_000))


def test_memory_follows_the_points_and_the_result_feeds_a_voxel_grid(device):
    xyz = torch.rand(50, 3, device=device)
    voxels = voxelize(xyz, np.full(3, 1e-6), torch.tensor([0, 0, 0, 1, 1, 1]))
    assert voxels.grid_shape == (1, 10**6, 10**6, 10**6)
    assert voxels.idx is None
    grid = pointops.VoxelGrid(voxels.coords, voxels.grid_shape)
    options = {"max_range": (0, 0, 0), "radius": 1, "nsample": 1}
    found = pointops.voxel_query(xyz, grid, xyz, voxels.coords, **options)
    assert found.idx.flatten().tolist() == list(range(50))


def test_points_that_are_not_finite_or_on_the_upper_bound_are_outside(backend):
    xs = [math.nan, math.inf, -math.inf, 3e38, 2, -1e-30, -0.0]
    xyz = torch.tensor([[x, 0, 0] for x in xs], device=backend)
    assert voxelize(xyz, (1, 1, 1), (0, 0, 0, 2, 1, 1)).inverse.tolist() == [-1] * 6 + [0]


def test_bounds_that_are_no_multiple_of_the_size_lose_no_point(backend, dtype):
    xyz = torch.rand(100, 3, dtype=dtype, device=backend)
    voxels = voxelize(xyz, 0.3, (0, 0, 0, 1, 1, 1))
    assert voxels.grid_shape == (1, 4, 4, 4)
    assert_same(voxels.coords[voxels.inverse, 1:].flip(1).cpu(), (xyz.cpu() / 0.3).long())


@pytest.mark.parametrize("config_type", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("low", "high", "size", "cells"),
    [
        (-10, 40, 0.16, 313),
        (-5, 3, 8, 1),
        (-75.2, 75.2, 0.1, 1504),
        (0, 70.4, 0.16, 440),
        (-51.2, 51.2, 0.2, 512),
        (0, 1, 0.15, 7),
        (0, 1, 1000, 1),
    ],
)
def test_exactly_the_points_inside_the_bounds_get_a_voxel(
    backend, dtype, config_type, low, high, size, cells
):
    bounds = np.array([low, 0, 0, high, 1, 1], config_type)
    ends = torch.tensor(bounds[::3]).to(dtype)
    xs = torch.stack([ends.nextafter(ends - 1), ends], 1).flatten()
    xyz = torch.nn.functional.pad(xs[:, None], (0, 2)).to(backend)
    voxels = voxelize(xyz, np.array([size, 1, 1], config_type), bounds)
    assert voxels.grid_shape == (1, 1, 1, cells)
    assert (voxels.inverse >= 0).tolist() == [False, True, True, False]
    assert voxels.coords[voxels.inverse[1:3], 3].tolist() == [0, cells - 1]
    assert voxels.origin == tuple(bounds[:3])


def test_without_bounds_every_finite_point_gets_a_voxel(backend, dtype):
    xyz = torch.randint(-900, 300, (70_000, 3)).to(dtype) / torch.tensor([20, 200, 2000])
    xyz[:3] = torch.tensor([[math.nan, -99, 0], [0, -math.inf, 0], [-46.01, -5.01, 1.01]])
    options = {"voxel_size": 0.05, "offsets": torch.tensor([0, 9, 9, 70_000], device=backend)}
    assert_like_the_loop(xyz.to(backend), **options, max_points=2)
    voxels = voxelize(xyz.to(backend), **options)
    assert (voxels.inverse < 0).nonzero().tolist() == [[0], [1]]
    assert voxels.grid_shape == tuple((voxels.coords.amax(0) + 1).tolist())
    assert voxels.origin == pytest.approx((-46.05, -5.05, -0.45))
    assert pickle.loads(pickle.dumps(voxels)).origin == voxels.origin
    assert len(voxels) == 5


def test_without_bounds_an_outlier_moves_no_other_point(backend):
    xyz = torch.rand(1000, 3, device=backend)
    with_outlier = torch.cat([xyz, xyz.new_tensor([[-1e7, 0, 0]])])
    assert_same(voxelize(with_outlier, 0.05).inverse[:-1], voxelize(xyz, 0.05).inverse)


@pytest.mark.parametrize("total", [0, 2])
def test_without_bounds_or_finite_points(backend, total):
    voxels = voxelize(torch.full((total, 3), math.nan, device=backend), np.float32(1))
    assert voxels.inverse.tolist() == [-1] * total
    assert (len(voxels.coords), voxels.grid_shape, voxels.origin) == (0, (1, 1, 1, 1), (0, 0, 0))


@pytest.mark.parametrize("xs", [[0, 1e9], [-3e38, 3e38], [1e30], [0, 1e6]])
def test_without_bounds_too_large_a_grid_is_refused(backend, xs):
    with pytest.raises(ValueError, match="Pass bounds"):
        voxelize(torch.tensor(xs, device=backend).float()[:, None].expand(-1, 3), 0.05)


def test_compiled_code_may_call_it(device):
    def count(xyz):
        return voxelize(xyz * 2, **KITTI).count.sum()

    xyz = torch.rand(100, 3, device=device)
    assert torch.compile(count, backend="aot_eager")(xyz) == count(xyz)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"voxel_size": (1, 1)}, "voxel_size must be three positive"),
        ({"voxel_size": (1, 0, 1)}, "voxel_size must be three positive"),
        ({"voxel_size": (1, math.nan, 1)}, "voxel_size must be three positive"),
        ({"voxel_size": (1e-9, 1, 1)}, "must give 1 to 2\\^30 cells"),
        ({"voxel_size": (1e-6,) * 3}, "fewer than 2\\^62"),
        ({"bounds": (0, 0, 0, 1, 1, math.inf)}, "bounds must be six finite"),
        ({"bounds": (0, 1, 0, 1, 0, 1)}, "must give 1 to"),
        ({"max_voxels": -1}, "max_voxels must be 0 or more"),
        ({"max_points": 0}, "max_points must lie in"),
        ({"max_points": 10**9}, "max_points must leave the result at most"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        voxelize(torch.rand(2000, 3), **KITTI | options)


@pytest.mark.cuda
@pytest.mark.slow
def test_bad_offsets_trip_on_the_gpu():
    call = "voxelize(torch.rand(4, 3), (1, 1, 1), (0, 0, 0, 1, 1, 1), offsets=torch.tensor([0, 9]))"
    assert_trips_on_the_gpu(call, "offsets")
