"""The layers of `pcdet.ops.pointnet2`: their checkpoint keys, and what they feed their MLPs."""

import copy

import pytest
import torch
from support import assert_near, assert_same

import pointops
from pointops.compat.pcdet.pointnet2.pointnet2_batch import pointnet2_modules as batch
from pointops.compat.pcdet.pointnet2.pointnet2_stack import pointnet2_modules as stack
from pointops.compat.pcdet.pointnet2.pointnet2_stack import voxel_pool_modules


def convolutions(module):
    """The checkpoint's keys for them, with their widths."""
    return {k: tuple(v.shape[:2]) for k, v in module.state_dict().items() if v.dim() > 2}


def pass_through(module, device):
    """Makes every layer the identity, but for its ReLU."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv1d | torch.nn.Conv2d):
            torch.nn.init.dirac_(layer.weight, layer.groups)
        elif hasattr(layer, "running_var"):
            layer.running_var -= layer.eps
    return module.eval().to(device)


@pytest.fixture
def line(device):
    """Points at x = 0, 1 and 3 with features 1, 2 and 6, and queries at 0 and 50."""
    xyz = torch.tensor([[x, 0.0, 0] for x in (0, 1, 3, 0, 50)], device=device)
    return {
        "xyz": xyz[:3],
        "xyz_batch_cnt": torch.tensor([3], device=device).int(),
        "new_xyz": xyz[3:],
        "new_xyz_batch_cnt": torch.tensor([2], device=device).int(),
        "features": torch.tensor([[1.0], [2], [6]], device=device, requires_grad=True),
    }


def check(actual, expected):
    assert_near(actual, torch.tensor(expected), 1e-3)  # Convolutions may use TF32.


def test_stacked_set_abstraction(line, device):
    config = {"MLPS": [[4], [4, 4]], "POOL_RADIUS": [2, 4], "NSAMPLE": [2, 3]}
    module, width = stack.build_local_aggregation_module(1, config)
    assert (width, config["MLPS"]) == (8, [[4, 4], [4, 4, 4]])
    assert list(convolutions(module)) == ["mlps.0.0.weight", "mlps.1.0.weight", "mlps.1.3.weight"]
    new_xyz, pooled = pass_through(module, device)(**line)
    assert new_xyz is line["new_xyz"]
    check(pooled, [[1, 0, 0, 2, 3, 0, 0, 6], [0] * 8])
    check(torch.autograd.grad(pooled.sum(), line["features"])[0], [[0], [1], [1]])

    module = stack.StackSAModuleMSG(
        radii=[4], nsamples=[3], mlps=[[1, 1]], use_xyz=False, pool_method="avg_pool"
    )
    check(pass_through(module, device)(**line)[1], [[3], [0]])


def test_batched_set_abstraction(line, device):
    xyz, features = line["xyz"][None], line["features"].T[None]
    module = batch.PointnetSAModule(mlp=[1, 4], npoint=2, radius=1.5, nsample=2, bn=False)
    assert convolutions(module) == {"mlps.0.0.weight": (4, 4)}
    assert "mlps.0.1.running_mean" in module.state_dict()
    centres, pooled = pass_through(module, device)(xyz, features)
    assert_same(centres, xyz[:, [0, 2]])
    check(pooled.mT, [[[1, 0, 0, 2], [0, 0, 0, 6]]])
    check(module(xyz, features, new_xyz=xyz[:, 1:2])[1].mT, [[[0, 0, 0, 2]]])
    centres, pooled = pass_through(batch.PointnetSAModule(mlp=[1, 4]), device)(xyz, features)
    assert centres is None
    check(pooled.mT, [[[3, 0, 0, 6]]])


def test_feature_propagation(line, device):
    known, count, features = line["xyz"], line["xyz_batch_cnt"], line["features"]
    unknown, own = known.new_tensor([[2, 0, 0]]), known.new_tensor([[7]])
    expected = [[(1 / 2 + 2 + 6) / 2.5, 7]]
    stacked = pass_through(stack.StackPointnetFPModule(mlp=[2, 2]), device)
    check(stacked(unknown, count // 3, known, count, own, features), expected)
    batched = pass_through(batch.PointnetFPModule(mlp=[2, 2]), device)
    check(batched(unknown[None], known[None], own[None], features.T[None])[..., 0], expected)
    check(batched(unknown[None], None, own[None], features[None, 2:])[..., 0], [[6, 7]])
    assert convolutions(stacked) == convolutions(batched) == {"mlp.0.weight": (2, 2)}


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("voxel_avg_pool", [0, 0, 0, 0, 0.5, 0, 0, 1.5]),
        ("voxel_random_choice", [0, 0, 0, 0, 0, 0, 0, 1]),
        # The cells' centres are at -0.625 and 0.625, and the nearest point fills the third slot.
        ("local_interpolation", [36 / 31, *[0] * 9, 23 / 13, 0, 0, 0, 0.625, 0, 0, 0, 0, 0]),
    ],
)
def test_vector_pooling(line, device, kind, cells):
    width = len(cells)
    config = {
        "NAME": "VectorPoolAggregationModuleMSG",
        "NUM_GROUPS": 1,
        "LOCAL_AGGREGATION_TYPE": kind,
        "NUM_CHANNELS_OF_LOCAL_AGGREGATION": width // 2,
        "MSG_POST_MLPS": [width + 3],
        "GROUP_CFG_0": {
            "NUM_LOCAL_VOXEL": [2, 1, 1],
            "MAX_NEIGHBOR_DISTANCE": 1.25,
            "NEIGHBOR_NSAMPLE": -1,
            "POST_MLPS": [width],
        },
    }
    module, channels = stack.build_local_aggregation_module(1, config)
    assert convolutions(module) == {
        "layer_0.separate_local_aggregation_layer.0.weight": (width, width // 2),
        "layer_0.post_mlps.0.weight": (width, width),
        "msg_post_mlps.0.weight": (channels, channels),
    }
    _, pooled = pass_through(module, device)(**line)
    check(pooled[:, :3], [[0, 0, 0], [50, 0, 0]])
    check(pooled[:, 3:], [cells, [0] * width])
    assert torch.autograd.grad(pooled.sum(), line["features"])[0][0] > 0


def test_voxel_set_abstraction(line, device):
    module = voxel_pool_modules.NeighborVoxelSAModuleMSG(
        query_ranges=[[0, 0, 1]], radii=[9], nsamples=[4], mlps=[[1, 1, 1]]
    )
    assert list(convolutions(module)) == [f"mlps_{k}.0.0.weight" for k in ("in", "pos", "out")]
    pooled = pass_through(module, device)(
        **line,
        new_coords=torch.tensor([[0, 0, 0, 0], [0, 50, 0, 0]], device=device),
        voxel2point_indices=torch.tensor([[[[0, 1, -1, 2]]]], device=device),
    )
    check(pooled, [[2 + 1], [0]])  # A feature plus its relative x.


@pytest.mark.parametrize("pool_method", ["max_pool", "avg_pool"])
def test_voxel_set_abstraction_trains_alike_with_a_hook(device, pool_method):
    """A hook has the modules called one by one, in place of the fused kernels."""
    coords = torch.cartesian_prod(*map(torch.arange, (1, 3, 4, 5)))[::2].to(device)
    new_coords = torch.randint(-3, 7, (40, 4), device=device) * torch.arange(4).sign().to(device)
    inputs = {
        "xyz": coords[:, 1:].flip(1).double(),
        "xyz_batch_cnt": torch.tensor([30], device=device),
        "new_xyz": new_coords[:, 1:] + torch.rand(40, 3).double().to(device),
        "new_xyz_batch_cnt": torch.tensor([40], device=device),
        "new_coords": new_coords,
        "features": torch.randn(30, 2).double().to(device).requires_grad_(),
        "voxel2point_indices": pointops.VoxelGrid(coords, (1, 3, 4, 5)),
    }
    fused = voxel_pool_modules.NeighborVoxelSAModuleMSG(
        query_ranges=[[1, 1, 1]], radii=[2], nsamples=[4], mlps=[[2, 5, 3]], pool_method=pool_method
    ).to(device, torch.float64)
    hooked, calls = copy.deepcopy(fused), []
    hooked.mlps_pos[0][1].register_forward_hook(lambda *_: calls.append(1))

    def step(module):
        result = module(**inputs)
        leaves = [inputs["features"], *module.parameters()]
        return result, *torch.autograd.grad(result.square().sum(), leaves), *module.buffers()

    torch.testing.assert_close(step(fused), step(hooked))
    assert calls == [1]


def test_bad_configurations():
    with pytest.raises(ValueError, match="NAME must be one of"):
        stack.build_local_aggregation_module(1, {"NAME": "Other"})
    with pytest.raises(ValueError, match="one entry in each list"):
        stack.StackSAModuleMSG(radii=[1, 2], nsamples=[1], mlps=[[1, 1]])
    with pytest.raises(ValueError, match="local_aggregation_type must be one of"):
        stack.VectorPoolAggregationModule(4, local_aggregation_type="max")
