"""An absurd integer gets a short error that names its argument."""

import pytest
import torch

import pointops
from pointops import metrics

CLOUD = torch.zeros(1, 5, 3)
BOXES = torch.ones(1, 7)
SCENES = torch.zeros(1, dtype=torch.int64)
COORDS = torch.zeros(5, 4, dtype=torch.int64)


def query(grid_shape=(1, 2, 2, 2), max_range=(1, 1, 1), nsample=1):
    grid = pointops.VoxelGrid(COORDS, grid_shape)
    options = {"max_range": max_range, "radius": 1, "nsample": nsample}
    return pointops.voxel_query(CLOUD[0], grid, CLOUD[0], COORDS, **options)


def voxelize(max_points=1, max_voxels=None):
    options = {"voxel_size": (1, 1, 1), "bounds": (0, 0, 0, 1, 1, 1)}
    return pointops.voxelize(CLOUD, **options, max_points=max_points, max_voxels=max_voxels)


CALLS = [
    ("nsample", lambda n: query(nsample=n)),
    ("max_range", lambda n: query(max_range=(1, n, 1))),
    ("grid_shape", lambda n: query(grid_shape=(1, n, 2, 2))),
    ("max_points", lambda n: voxelize(max_points=n)),
    ("max_voxels", lambda n: voxelize(max_voxels=n)),
    ("k", lambda n: pointops.knn(CLOUD, CLOUD, n)),
    ("norm", lambda n: pointops.nearest_neighbor(CLOUD, CLOUD, norm=n)),
    ("max_neighbors", lambda n: pointops.radius_neighbors(CLOUD, CLOUD, 1, max_neighbors=n)),
    ("count", lambda n: pointops.farthest_points(CLOUD, n)),
    ("start", lambda n: pointops.farthest_points(CLOUD, 2, start=n)),
    ("max_keep", lambda n: pointops.nms(BOXES, torch.ones(1), 0.5, max_keep=n)),
    ("max_points", lambda n: pointops.roi_points(CLOUD, BOXES, SCENES, n)),
    ("grid", lambda n: pointops.roi_grid_pool(CLOUD, CLOUD, BOXES, SCENES, n)),
    ("max_points", lambda n: pointops.roi_grid_pool(CLOUD, CLOUD, BOXES, SCENES, 1, max_points=n)),
    ("size", lambda n: pointops.scatter_reduce(BOXES, SCENES, n, "sum")),
    ("size", lambda n: pointops.scatter_softmax(BOXES, SCENES, n)),
    ("resolution", lambda n: metrics.jsd(CLOUD, CLOUD, n)),
]


@pytest.mark.parametrize(("name", "call"), CALLS, ids=[name for name, _ in CALLS])
@pytest.mark.parametrize("value", [2**63, 10**30, -(10**5000)], ids=["2^63", "1e30", "-1e5000"])
def test_the_error_is_short_and_names_the_argument(name, call, value):
    with pytest.raises(ValueError, match=rf"\b{name}\b") as error:
        call(value)
    assert len(str(error.value)) < 200
