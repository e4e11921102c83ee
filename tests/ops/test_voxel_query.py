import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_trips_on_the_gpu, reference

from pointops import VoxelGrid, voxel_query


def dense_grid(coords, shape):
    grid = torch.full(shape, -1, dtype=torch.int32)
    for index, cell in reversed(list(enumerate(coords.tolist()))):
        grid[tuple(cell)] = index
    return grid.to(coords.device)


GRIDS = pytest.mark.parametrize("make_grid", [VoxelGrid, dense_grid])


def assert_finds_reference(make_grid, device, shape, points, **options):
    coords = torch.stack([torch.randint(size, (points,)) for size in shape], 1)
    new_coords = torch.stack([torch.randint(-2, size + 2, (13,)) for size in shape], 1)
    new_coords[:, 0] %= shape[0]
    xyz, new_xyz = (c[:, 1:] + torch.randint(2, (len(c), 3)) / 2 for c in (coords, new_coords))
    grid = make_grid(coords.to(device), shape)
    idx, count = voxel_query(
        xyz.to(device), grid, new_xyz.to(device), new_coords.to(device), **options
    )
    expected = reference.voxel_query(xyz, coords, new_xyz, new_coords, **options)
    assert (idx.tolist(), count.tolist()) == expected


def along_x(make_grid=VoxelGrid, device="cpu", at=(0, 0, 0, 2), **options):
    """Voxels 0 to 4 along x, and one query at 2."""
    coords = torch.tensor([[0, 0, 0, x] for x in range(5)], device=device)
    xyz = coords[:, 1:].flip(1).float()
    options = {"max_range": (2, 2, 2), "radius": 10, "nsample": 2} | options
    grid = make_grid(coords, (1, 1, 1, 5))
    idx, count = voxel_query(xyz, grid, xyz[2:3], torch.tensor([at], device=device), **options)
    return idx[0].tolist(), count.item()


@GRIDS
def test_the_examples(make_grid, backend):
    assert along_x(make_grid, backend) == ([0, 1], 2)
    assert along_x(make_grid, backend, radius=0.5, nsample=3) == ([2, 2, 2], 1)
    assert along_x(make_grid, backend, radius=1, nsample=4) == ([1, 2, 3, 1], 3)
    assert along_x(make_grid, backend, nsample=4, order="nearest") == ([2, 1, 3, 0], 4)


@GRIDS
def test_queries_outside_the_grid(make_grid, device):
    assert along_x(make_grid, device, at=(0, -1, 2, 6)) == ([4, 4], 1)
    for far in (7, -3, 2**63 - 1, -(2**63)):
        assert along_x(make_grid, device, at=(0, 0, 0, far)) == ([-1, -1], 0)
    assert along_x(make_grid, device, at=(0, 0, 0, 2**40), max_range=[2**63 - 1] * 3) == ([0, 1], 2)


@GRIDS
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 5), st.integers(1, 12), st.integers(1, 100)),
    points=st.integers(0, 1500),
    max_range=st.tuples(
        st.integers(0, 3), st.integers(0, 5), st.integers(0, 5) | st.integers(15, 40)
    ),
    radius=st.sampled_from([0, 1, 2.5, 6, 1000]),
    nsample=st.sampled_from([1, 3, 16, 32, 33, 100]),
    order=st.sampled_from(["scan", "nearest"]),
    seed=st.integers(0, 2**31),
)
def test_random_grids(make_grid, device, shape, points, max_range, radius, nsample, order, seed):
    torch.manual_seed(seed)
    options = {"max_range": max_range, "radius": radius, "nsample": nsample, "order": order}
    assert_finds_reference(make_grid, device, shape, points, **options)


@GRIDS
@pytest.mark.parametrize("y_range", [0, 1, 2, 4, 7, 12, 16])
@pytest.mark.parametrize("x_range", [0, 1, 4, 5, 47])
def test_layers_of_every_area_keep_their_order(make_grid, device, y_range, x_range):
    options = {"max_range": (20, y_range, x_range), "radius": 1000, "nsample": 2000}
    assert_finds_reference(make_grid, device, (1, 37, 34, 100), 2000, order="scan", **options)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 2**63 - 1), (2, 2**20, 2**20, 2**21), (1, 2**62, 1, 1)]
)
def test_every_voxel_of_a_huge_sparse_grid_is_found(device, shape):
    coords = torch.stack([torch.randint(size, (5000,)) for size in shape], 1).to(device)
    coords[0] = torch.tensor(shape) - 1
    xyz = torch.zeros(5000, 3, device=device)
    found = voxel_query(
        xyz, VoxelGrid(coords, shape), xyz, coords, max_range=(1, 1, 1), radius=0, nsample=1
    )
    assert found.idx[:, 0].tolist() == list(range(5000))


@pytest.mark.slow
def test_a_dense_grid_above_2_to_the_31_cells(device):
    # Only the corner that the query visits is ever touched, so little memory is really used.
    grid = torch.empty((2, 1025, 1024, 1024), dtype=torch.int32, device=device)
    grid[1, -2:, -2:, -2:] = -1
    grid[1, -1, -1, -1] = 1
    xyz = torch.zeros(2, 3, device=device)
    corner = torch.tensor([grid.shape], device=device) - 1
    found = voxel_query(xyz, grid, xyz[:1], corner, max_range=(1, 1, 1), radius=1, nsample=2)
    assert (found.idx.tolist(), found.count.tolist()) == ([[1, 1]], [1])


def test_non_finite_points_lie_in_no_radius(device):
    coords = torch.tensor([[0, 0, 0, x] for x in range(3)], device=device)
    xyz = torch.tensor([[torch.inf, 0, 0], [0, torch.nan, 0], [0, 0, 0]], device=device)
    grid = VoxelGrid(coords, (1, 1, 1, 3))
    found = voxel_query(xyz, grid, xyz, coords, max_range=(0, 0, 2), radius=torch.inf, nsample=1)
    assert found.idx.tolist() == [[-1], [-1], [2]]


@pytest.mark.parametrize(
    "options",
    [
        {"radius": -1},
        {"radius": torch.nan},
        {"max_range": (1, -1, 1)},
        {"max_range": (1, 1)},
        {"nsample": 0},
        {"order": "random"},
    ],
)
def test_bad_options_are_refused(device, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be.*got"):
        along_x(device=device, **options)


@pytest.mark.parametrize(
    "options", [{"max_range": 2}, {"max_range": (1.5, 1, 1)}, {"nsample": 2.0}]
)
def test_options_of_the_wrong_type_are_refused(options):
    with pytest.raises(TypeError, match=f"{next(iter(options))} must be.*got"):
        along_x(**options)


def test_bad_grids_are_refused():
    coords = torch.tensor([[0, 0, 0, 5]])
    for shape, message in [
        ((1, 1, 1, 5), r"coords\[:, 3\] must lie in \[0, 4\], got 5"),
        ((1, 1, 9), "grid_shape must be four sizes"),
        ((2**16,) * 4, r"fewer than 2\^63 cells"),
    ]:
        with pytest.raises(ValueError, match=message):
            VoxelGrid(coords, shape)
    with pytest.raises(ValueError, match=r"new_coords\[:, 0\] must lie in \[0, 0\], got 1"):
        along_x(at=(1, 0, 0, 0))
    with pytest.raises(
        ValueError, match="grid must hold indices below 5, the length of xyz, got 5"
    ):
        along_x(lambda coords, shape: torch.full(shape, 5))
    with pytest.raises(ValueError, match=r"xyz must have shape \(N, 3\), here \(4, 3\)"):
        along_x(lambda coords, shape: VoxelGrid(coords[:4], shape))


QUERY = "x = torch.rand(1, 3); voxel_query(x, {}, x, {}, max_range=(1,) * 3, radius=9, nsample=1)"


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("VoxelGrid(torch.tensor([[0, 0, 0, 5]]), (1, 1, 1, 5))", "coords must lie within"),
        (QUERY.format("torch.tensor([[[[0]]]])", "torch.tensor([[1, 0, 0, 0]])"), "batch index"),
        (QUERY.format("torch.tensor([[[[1]]]])", "torch.tensor([[0, 0, 0, 0]])"), "indices below"),
    ],
)
def test_indices_out_of_range_trip_a_device_assertion(call, message):
    assert_trips_on_the_gpu(call, message)


@pytest.mark.parametrize("order", ["scan", "nearest"])
@pytest.mark.parametrize("max_range", [(1000, 1000, 1000), (15, 500, 20), (8, 300, 333)])
def test_windows_with_more_runs_than_points(backend, order, max_range):
    shape = (2, 41, 1600, 1408)
    coords = torch.stack([torch.randint(size, (1000,)) for size in shape], 1)
    coords[:300, 1:] //= torch.tensor([20, 400, 10])  # Many share a run, and some a cell.
    new_coords = torch.cat([coords[::25], torch.tensor([[0, -9, 1700, 1420], [1, 0, 0, 9999]])])
    xyz, new_xyz = ((c[:, 1:] % 8).float() for c in (coords, new_coords))
    options = {"max_range": max_range, "radius": 4, "nsample": 40, "order": order}
    grid = VoxelGrid(coords.to(backend), shape)
    idx, count = voxel_query(
        xyz.to(backend), grid, new_xyz.to(backend), new_coords.to(backend), **options
    )
    expected = reference.voxel_query(xyz, coords, new_xyz, new_coords, **options)
    assert (idx.tolist(), count.tolist()) == expected
