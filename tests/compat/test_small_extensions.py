"""GraspNet's additions, `simple_knn` and OpenSceneFlow's `chamfer3D`, against brute force."""

import pytest
import torch
from support import assert_near, assert_same, on_a_grid
from support.compiled_calls import floats, gradient, ints, squared_distances

from pointops.compat import graspnet, simple_knn
from pointops.compat._shared import chamfer_unbatched
from pointops.compat.pointnet2 import _ext


@pytest.mark.parametrize("nsample", [4, 100])
def test_cylinder_query(call, nsample):
    xyz, centres = torch.rand(2, 900, 3).double(), torch.rand(2, 8, 3).double()
    rot = torch.linalg.qr(torch.randn(2, 8, 3, 3).double()).Q
    centres[1, 3] = 50
    local = (xyz[:, None] - centres[:, :, None]) @ rot
    holds = (local[..., 0] > -0.4) & (local[..., 0] < 0.1) & (local[..., 1:].norm(dim=3) < 0.3)
    hits = [row.nonzero()[:, 0].tolist() or [0] for row in holds.flatten(0, 1)]
    expected = torch.tensor([(row + row[:1] * nsample)[:nsample] for row in hits])
    found = call(_ext.cylinder_query, centres, xyz, rot.flatten(2), 0.3, -0.4, 0.1, nsample)
    assert_same(found, expected.int().view(2, 8, nsample))


def test_graspnets_knn_counts_from_one(call):
    ref, query, out = on_a_grid(2, 30, 3), on_a_grid(2, 7, 3), ints(2, 2, 7).long()
    call(graspnet.knn, ref.mT, query.mT, out)
    assert_same(out, squared_distances(query, ref).argsort(stable=True)[..., :2].mT + 1)


@pytest.mark.parametrize("count", [0, 3, 80])
def test_simple_knn_leaves_out_a_point_but_not_its_copies(call, count):
    points, largest = on_a_grid(count, 3, cells=3), torch.finfo().max
    dist = squared_distances(points, points).fill_diagonal_(largest)
    expected = dist.sort().values[:, :3].mean(1)
    torch.testing.assert_close(call(simple_knn.distCUDA2, points), expected)


def test_unbatched_chamfer(call):
    a, b = torch.rand(20, 3), torch.rand(30, 3)
    results = floats(20), floats(30), ints(20), ints(30)
    call(chamfer_unbatched.forward, a, b, *results)

    def distances(a, b):
        return squared_distances(a, b).amin(1), squared_distances(a, b).amin(0)

    torch.testing.assert_close(results[:2], distances(a, b))
    assert_same(results[2], squared_distances(a, b).argmin(1).int())
    assert_same(results[3], squared_distances(a, b).argmin(0).int())
    weights, grads = (torch.randn(20), torch.randn(30)), (torch.zeros(20, 3), torch.zeros(30, 3))
    call(chamfer_unbatched.backward, a, b, *results[2:], *weights, *grads)
    assert_near(torch.cat(grads), torch.cat(gradient(distances, (a, b), weights)), 1e-6)
