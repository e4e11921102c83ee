"""The CPU wrappers of KPConv and its relatives, against loops over NumPy arrays."""

import numpy as np
import pytest
import torch
from support import assert_near, on_a_grid
from support.compiled_calls import squared_distances

from pointops.compat import geotransformer, kpconv

LENGTHS = [300, 0, 200]


def scan():
    """In whole centimetres, so that many points lie on the faces of voxels of 0.03."""
    shifts = torch.tensor([-731, 0, 1207]).repeat_interleave(torch.tensor(LENGTHS))
    return (torch.randint(12, (sum(LENGTHS), 3)) + shifts[:, None]) / 100


def voxels(points, size):
    """For each cloud, the rows of each voxel."""
    size, clouds = np.float32(size), []
    for rows in np.split(np.arange(len(points)), np.cumsum(LENGTHS)[:-1]):
        corner = np.floor(points[rows].min(0, initial=99) * (1 / size)) * size
        cells = {}
        for row in rows:
            cells.setdefault(tuple(np.floor((points[row] - corner) / size).clip(0)), []).append(row)
        clouds.append(list(cells.values()))
    return clouds


def means(values, groups):
    return torch.from_numpy(np.stack([values[rows].mean(0) for rows in groups]))


@pytest.mark.parametrize("max_p", [0, 20])
def test_subsampling_a_batch(max_p):
    points, features = scan().numpy(), torch.randn(500, 2).double().numpy()
    labels = torch.randint(-1, 3, (500, 2)).numpy()
    found = kpconv.subsample_batch(
        points, LENGTHS, features=features, classes=labels, sampleDl=0.03, max_p=max_p
    )
    assert [part.dtype for part in found] == ["float32", "int32", "float32", "int32"]
    clouds = [cloud[: max_p or None] for cloud in voxels(points, 0.03)]
    groups = [rows for cloud in clouds for rows in cloud]
    assert_near(torch.from_numpy(found[0]), means(points, groups), 1e-6)
    assert found[1].tolist() == [len(cloud) for cloud in clouds]
    assert_near(torch.from_numpy(found[2]), means(features, groups), 1e-6)
    votes = [labels[rows].T.tolist() for rows in groups]
    assert found[3].tolist() == [[max(sorted(v), key=v.count) for v in voxel] for voxel in votes]


def test_subsampling_one_cloud_as_a_file_holds_it():
    points = np.array([[0.5, 0, 0], [2, 0, 0], [0, 0, 0]], ">f8")[::-1]
    points.flags.writeable = False
    assert kpconv.subsample(points, sampleDl=1).tolist() == [[0.25, 0, 0], [2, 0, 0]]
    _, labels = kpconv.subsample(points, classes=np.array([7, 4, 7], "u1"), sampleDl=1)
    assert labels.tolist() == [[7], [4]]
    nothing = kpconv.subsample(points[:0], classes=np.zeros(0))
    assert [part.shape for part in nothing] == [(0, 3), (0, 1)]


def test_subsampling_tensors(call):
    points = scan()
    found, lengths = call(geotransformer.grid_subsampling, points, torch.tensor(LENGTHS), 0.03)
    clouds = voxels(points.numpy(), 0.03)
    assert_near(found, means(points.numpy(), [rows for cloud in clouds for rows in cloud]), 1e-6)
    assert (lengths.tolist(), lengths.dtype) == ([len(cloud) for cloud in clouds], torch.int64)


@pytest.mark.parametrize("radius", [0, 0.5, 1.25])
def test_every_neighbor_comes_nearest_first(call, radius):
    supports, queries = on_a_grid(500, 3, cells=5), on_a_grid(12, 3, cells=8)
    queries[[1, 9]] = 0.5
    lengths = torch.tensor([5, 2, 5]), torch.tensor(LENGTHS)
    q_clouds, s_clouds = map(torch.repeat_interleave, lengths)
    dist = squared_distances(queries, supports).masked_fill(q_clouds[:, None] != s_clouds, 99)
    dist, order = dist.sort(stable=True)
    width = max(1, (dist < radius**2).sum(1).max())
    expected = order.masked_fill(dist >= radius**2, 500)[:, :width].tolist()

    found = call(geotransformer.radius_neighbors, queries, supports, *lengths, radius)
    assert (found.tolist(), found.dtype) == (expected, torch.int64)
    found = kpconv.batch_query(queries, supports.numpy(), *lengths, radius=radius)
    assert (found.tolist(), found.dtype) == (expected, "int32")


def test_randla_nets_search():
    points, queries = on_a_grid(2, 50, 3), on_a_grid(2, 9, 3)
    expected = squared_distances(queries, points).argsort(stable=True)[..., :4].tolist()
    assert kpconv.knn_batch(points.numpy(), queries.numpy(), 4, omp=True).tolist() == expected
    assert kpconv.knn(points[0].numpy(), queries[0].numpy(), 4).tolist() == expected[0]


@pytest.mark.parametrize(
    ("points", "lengths", "options", "message"),
    [
        (np.ones((4, 2)), [4], {}, r"shape \(N, 3\)"),
        (np.ones((4, 3)), [2, 4], {}, "share out 4 points"),
        (np.full((4, 3), np.nan), [4], {}, "points must be finite"),
        (np.ones((4, 3)), [4], {"sampleDl": 0}, "size must be positive"),
        (np.ones((4, 3)), [4], {"classes": [1, 2]}, "classes must have shape"),
    ],
)
def test_bad_input(points, lengths, options, message):
    with pytest.raises(ValueError, match=message):
        kpconv.subsample_batch(points, lengths, **options)
