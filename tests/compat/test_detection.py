import math

import numpy as np
import pytest
import torch
from support import assert_near, assert_same

import pointops
from pointops.compat import pcdet, pointnet2


def test_pointnet2_turns_its_boxes(device):
    xyz = torch.tensor([[[0.0, 0, 0], [1.3, 0, 0], [0.9, 0.9, 0], [0.9, -0.9, 0], [0, 0, 2]]]) + 5
    rois = torch.tensor([[w, d, 1, math.pi / 4, 5, 5, 5] for w, d in [(1, 1), (2, 0.5)]])
    scenes = torch.zeros(2, dtype=torch.int32, device=device)
    mask = pointnet2.roi_mask(rois=rois.to(device), batch_indices=scenes, xyz=xyz.to(device))
    assert_same(mask.cpu(), torch.tensor([[1, 1, 0, 0, 0], [1, 0, 1, 0, 0]]).byte())


def test_pointnet2_averages_what_the_original_summed(upstream):
    old = upstream("roi_legacy")
    features, counts = old["features"].requires_grad_(), old["mask"].sum(1, keepdim=True)
    assert counts.max() > 1
    means = pointnet2.roi_avg_pool(
        mask=old["mask"], batch_indices=old["batch_indices"], points=features
    )
    (means * counts).backward(old["grad_sums"])
    assert_near(means * counts, old["sums"], 1e-6)
    assert_near(features.grad, old["grad_features"], 1e-6)


def test_pointnet2_includes_the_edge_and_no_margin(device):
    xyz = torch.tensor([[[1, 2, 3], [1.000001, 0, 0]]], device=device)
    rois = torch.tensor([[1.0, 2, 3, 0, 0, 0, 0]], device=device)
    assert pointnet2.roi_mask(rois, torch.tensor([0], device=device), xyz).tolist() == [[1, 0]]


def test_points_in_boxes_equals_the_original(upstream):
    old = upstream("points_in_boxes")
    assert_same(pcdet.points_in_boxes_gpu(points=old["xyz"], boxes=old["boxes"]), old["first_box"])


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_points_in_boxes_cpu_has_a_wider_margin(kind):
    points = kind([[1.005, 0, 0], [1.02, 0, 0], [0, 0, 1.005]])
    mask = pcdet.points_in_boxes_cpu(points=points, boxes=kind([[0.0, 0, 0, 2, 2, 2, 0]]))
    assert type(mask) is type(points)
    assert_same(torch.as_tensor(mask), torch.tensor([[1, 0, 0]], dtype=torch.int32))


@pytest.mark.parametrize("sparse", [False, True])
def test_voxel_query_equals_the_original(upstream, sparse):
    old = upstream("voxel_query")
    dense = old["point_indices"]
    idx, empty = pcdet.voxel_query(
        max_range=old["max_range"].tolist(),
        radius=old["radius"].item(),
        nsample=old["nsample"].item(),
        xyz=old["xyz"],
        new_xyz=old["new_xyz"],
        new_coords=old["new_coords"],
        point_indices=pointops.VoxelGrid(old["coords"], dense.shape) if sparse else dense,
    )
    assert_same(idx, old["idx"].clamp(min=0))
    assert_same(empty, old["idx"][:, 0] == -1)
    assert 0 < empty.sum() < len(empty)


def test_grouping_takes_unequal_samples(device):
    def tensor(values):
        return torch.tensor(values, device=device)

    coords = tensor([[0, 0, 0, 0], [0, 0, 0, 1], [2, 0, 0, 0], [2, 0, 0, 1]]).int()
    new_coords = tensor([[0, 0, 0, 1], [1, 0, 0, 0], [2, 0, 0, 2], [2, 0, 0, 7]]).int()
    features = tensor([[1.0], [2], [3], [4]]).requires_grad_()
    inputs = {
        "new_coords": new_coords,
        "xyz": coords[:, 1:].float(),
        "xyz_batch_cnt": tensor([2, 0, 2]).int(),
        "new_xyz": new_coords[:, 1:].float(),
        "new_xyz_batch_cnt": tensor([1, 1, 2]).int(),
        "features": features,
        "voxel2point_indices": pointops.VoxelGrid(coords, (3, 1, 1, 8)),
    }
    module = pcdet.VoxelQueryAndGrouping(max_range=[1, 1, 1], radius=5, nsample=2)
    grouped, xyz, empty = module(**inputs)
    assert grouped.tolist() == [[[1, 2]], [[0, 0]], [[4, 4]], [[3, 3]]]
    assert xyz.shape == (4, 3, 2)
    assert xyz[:, 2].tolist() == [[0, 1], [0, 0], [1, 1], [0, 0]]
    assert empty.tolist() == [False, True, False, True]
    grouped[empty] = 0
    grouped.sum().backward()
    assert features.grad.tolist() == [[1], [1], [0], [2]]
    with pytest.raises(ValueError, match="new_xyz_batch_cnt must be 3 counts that sum to 4"):
        module(**inputs | {"new_xyz_batch_cnt": tensor([1, 1, 1])})
