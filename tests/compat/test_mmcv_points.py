"""mmcv's searches, gathers and voxels."""

import itertools
import math

import pytest
import torch
from support import assert_near, assert_same, on_a_grid

from pointops.compat import mmcv
from pointops.compat.mmcv import _ext


def on_a_line(device, *xs):
    return torch.tensor([[[x, 0.0, 0] for x in xs]], device=device)


@pytest.mark.parametrize(("inner", "count"), [(0, 5), (0.75, 5), (0.75, 100)])
def test_ball_query(device, inner, count):
    xyz, centres = on_a_grid(2, 400, 3, cells=7), on_a_grid(2, 6, 3, cells=7)
    centres[1, 0] = 50
    dist = (centres[:, :, None] - xyz[:, None]).square().sum(3)
    masks = (dist == 0) | ((dist >= inner**2) & (dist < 1))
    hits = [mask.nonzero()[:, 0].tolist() or [0] for mask in masks.flatten(0, 1)]
    expected = torch.tensor([(row + row[:1] * count)[:count] for row in hits]).view(2, 6, count)
    idx = mmcv.ball_query(inner, 1, count, xyz.to(device), centres.to(device))
    assert_same(idx.cpu(), expected.int())
    stacked = [cloud.flatten(0, 1).to(device) for cloud in (xyz, centres)]
    counts = torch.tensor([[400, 400], [6, 6]], device=device)
    expected[1, 0, 0] = -1
    assert_same(
        mmcv.ball_query(inner, 1, count, *stacked, *counts).cpu(), expected.flatten(0, 1).int()
    )


def test_stacked_ball_query_and_grouping(device):
    xyz, centres = on_a_line(device, 0, 1, 5, 0.1, 0.2)[0], on_a_line(device, 1, 9, 0)[0]
    counts, centre_counts = torch.tensor([[2, 3], [1, 2]], device=device).int()
    idx = mmcv.ball_query(0, 0.5, 3, xyz, centres, counts, centre_counts)
    assert_same(idx, counts.new_tensor([[1, 1, 1], [-1, 0, 0], [1, 2, 1]]))
    features = torch.arange(1.0, 6, device=device)[:, None]
    grouped = mmcv.grouping_operation(features, idx, counts, centre_counts)
    assert grouped.tolist() == [[[2, 2, 2]], [[0, 3, 3]], [[4, 5, 4]]]


def test_nearest_neighbours(device):
    xyz, centres = on_a_line(device, 0, 4, 1), on_a_line(device, 3)
    idx = mmcv.knn(4, xyz, centres)
    assert_same(idx.cpu(), torch.tensor([[[1], [2], [0], [0]]]).int())
    assert_same(mmcv.knn(4, xyz.mT, centres.mT, True), idx)
    assert mmcv.knn(2, xyz).tolist() == [[[0, 1, 2], [2, 2, 0]]]
    dist, nearest = mmcv.three_nn(target=centres.half(), source=xyz.half())
    assert_same((dist, nearest), (xyz.new_tensor([[[1, 2, 3]]]).half(), idx[:, :3].mT))


def test_gathers(device):
    features = torch.tensor([[[1.0, 2, 4], [10, 20, 40]]], device=device)
    idx = torch.tensor([[[2, 0, 0]]], device=device).int()
    assert mmcv.gather_points(features, indices=idx[0]).tolist() == [[[4, 1, 1], [40, 10, 10]]]
    assert mmcv.grouping_operation(features, idx).tolist() == [[[[4, 1, 1]], [[40, 10, 10]]]]
    weight = features.new_tensor([[[0.5, 0.25, 0.25]]])
    assert mmcv.three_interpolate(features, idx, weight).tolist() == [[[2.5], [25]]]
    xyz = on_a_line(device, 0, 4, 1)
    assert_same(mmcv.GroupAll()(xyz, None, features), torch.cat([xyz.mT, features], 1)[:, :, None])


def test_query_and_group(device):
    xyz, centres = on_a_line(device, 9, 0, 2), on_a_line(device, 1.5)
    features = xyz.new_tensor([[[5, 6, 7]]])
    module = mmcv.QueryAndGroup(
        2, 3, normalize_xyz=True, return_grouped_xyz=True, return_grouped_idx=True
    )
    grouped, grouped_xyz, idx = module(xyz, centres, features)
    assert grouped[0, :, 0].tolist() == [[-0.75, 0.25, -0.75], [0] * 3, [0] * 3, [6, 7, 6]]
    assert (grouped_xyz[0, 0].tolist(), idx.tolist()) == ([[0, 2, 0]], [[[1, 2, 1]]])
    assert mmcv.QueryAndGroup(None, 2)(xyz, centres)[0, 0].tolist() == [[0.5, -1.5]]

    module = mmcv.QueryAndGroup(2, 200, use_xyz=False, uniform_sample=True, return_unique_cnt=True)
    grouped, distinct = module(xyz, centres, features)
    assert_same(distinct, torch.tensor([[2.0]]))
    assert grouped[0, 0, 0, :2].tolist() == grouped.unique().tolist() == [6, 7]
    assert 60 < (grouped == 7).sum() < 140


def test_sampling(device):
    xyz = on_a_line(device, 5, 0, 4, 0, 20, 21, 29)
    features = xyz.new_tensor([[[0, 0, 99, 0, 0, 50, 0]]])
    assert_same(mmcv.furthest_point_sample(xyz[:, :4], 4).cpu(), torch.tensor([[0, 1, 2, 0]]).int())
    assert mmcv.PointsSampler([2])(xyz, None).tolist() == [[0, 6]]
    assert mmcv.PointsSampler([2], ["FS"])(xyz, features).tolist() == [[0, 2, 0, 6]]
    sampler = mmcv.PointsSampler([2, 2], ["D-FPS", "F-FPS"], [4, -1])
    assert_same(sampler(xyz, features).cpu(), torch.tensor([[0, 1, 4, 5]]).int())


def test_assign_score_withk(device):
    shapes = (2, 3, 4, 2), (2, 5, 2, 6), (2, 5, 2, 6)
    scores, points, centres = inputs = [torch.randn(s).to(device).requires_grad_() for s in shapes]
    idx = torch.randint(5, (2, 3, 4))
    idx[0, 0, 1], idx[1, 2, 3] = -1, 5
    expected = scores.new_zeros(2, 6, 3, 4)
    for b, n, k in itertools.product(range(2), range(3), range(4)):
        if 0 <= idx[b, n, k] < 5:
            difference = points[b, idx[b, n, k]] - centres[b, idx[b, n, 0]]
            expected[b, :, n, k] = scores[b, n, k] @ difference
    mixed = mmcv.assign_score_withk(*inputs, idx.to(device))
    assert_near(mixed, expected, 1e-6)
    grads = (torch.autograd.grad(result.square().sum(), inputs) for result in (mixed, expected))
    for actual, wanted in zip(*grads, strict=True):
        assert_near(actual, wanted, 1e-5)


SIZE, RANGE = [1, 1, 2], [0, 0, 0, 4, 3, 2]
POINTS = [[2.5, 1, 0, 1], [4, 0, 0, 2], [0, 2, 1, 3], [2, 1, 1, 4], [2, 1, 0, 5], [math.nan] * 4]


def test_hard_voxelization(device):
    points = torch.tensor(POINTS, device=device)
    layer = mmcv.Voxelization(SIZE, RANGE, max_num_points=2, max_voxels=(1, 9))
    assert (layer.grid_size.tolist(), layer.pcd_shape) == ([4, 3, 1], [1, 3, 4])
    assert layer(points)[0][..., 3].tolist() == [[1, 4]]
    voxels, coors, counts = layer.eval()(points)
    assert voxels[..., 3].tolist() == [[1, 4], [3, 0]]
    assert_same(coors.cpu(), torch.tensor([[0, 1, 2], [0, 2, 0]]).int())
    assert_same(counts.cpu(), torch.tensor([2, 1]).int())

    outs = [values.new_zeros(9, *values.shape[1:]) for values in (voxels, coors, counts)]
    number, geometry = torch.tensor(0), (torch.tensor(SIZE).float(), torch.tensor(RANGE).float())
    _ext.hard_voxelize_forward(points, *geometry, *outs, number, max_points=2, max_voxels=9, NDim=3)
    assert_same([out[:number] for out in outs], [voxels, coors, counts])


def test_dynamic_voxelization(device):
    points = torch.tensor(POINTS, device=device)
    coors = mmcv.voxelization(points, SIZE, RANGE, -1)
    assert coors.dtype == torch.int32
    assert coors.tolist() == [[0, 1, 2], [-1] * 3, [0, 2, 0], [0, 1, 2], [0, 1, 2], [-1] * 3]
    out = torch.zeros_like(coors)
    _ext.dynamic_voxelize_forward(points, torch.tensor(SIZE), torch.tensor(RANGE), out, NDim=3)
    assert_same(out, coors)


def test_voxelization_keeps_the_grid_of_the_original(device):
    """It rounds 3.3 cells down to 3, and 6.7 up to 7."""
    points = torch.tensor([[0.95, 0, 0], [0.85, 1.02, 0]], device=device)
    layer = mmcv.Voxelization([0.3, 0.15, 1], [0, 0, 0, 1, 1, 1], max_num_points=1)
    assert layer.grid_size.tolist() == [3, 7, 1]
    assert layer(points)[1].tolist() == [[0, 6, 2]]


def test_both_voxelizations_round_alike(device):
    points = (torch.arange(1000.0) * 0.05).to(device)[:, None].expand(-1, 3)
    geometry = [0.05] * 3, [0, 0, 0, 50, 50, 50]
    _, coors, counts = mmcv.voxelization(points, *geometry)
    assert_same(mmcv.voxelization(points, *geometry, -1), coors.repeat_interleave(counts, 0))


@pytest.mark.parametrize(
    ("reduce", "values", "grad"),
    [
        ("max", [-7, 3], [1, 0, 1, 0, 0]),
        ("sum", [-7, 6], [1, 0, 1, 1, 1]),
        ("mean", [-7, 2], [1 / 3, 0, 1, 1 / 3, 1 / 3]),
    ],
)
def test_dynamic_scatter(device, reduce, values, grad):
    feats = torch.tensor([[3.0], [99], [-7], [3], [0]], device=device, requires_grad=True)
    coors = [[1, 0, 0], [1, -1, 0], [0, 5, 2], [1, 0, 0], [1, 0, 0]]
    coors = torch.tensor(coors, device=device).int()
    reduced, voxels = mmcv.dynamic_scatter(feats, coors, reduce)
    assert reduced.flatten().tolist() == values
    assert_same(voxels, coors[[2, 0]])
    reduced.sum().backward()
    assert feats.grad.flatten().tolist() == pytest.approx(grad)

    raw, raw_voxels, *saved = _ext.dynamic_point_to_voxel_forward(feats, coors, reduce)
    assert [part.tolist() for part in saved] == [[1, -1, 0, 1, 1], [1, 3]]
    out = torch.zeros_like(feats)
    _ext.dynamic_point_to_voxel_backward(out, torch.ones_like(raw), feats, raw, *saved, reduce)
    assert_same((raw, raw_voxels, out), (reduced, voxels, feats.grad))

    for rows in (slice(0), slice(1, 2)):
        reduced, voxels = mmcv.dynamic_scatter(feats[rows], coors[rows], reduce)
        assert (reduced.shape, voxels.shape) == ((0, 1), (0, 3))
        assert not torch.autograd.grad(reduced.sum(), feats)[0].any()


@pytest.mark.parametrize("average", [False, True])
def test_the_scatter_layer_keeps_samples_apart(device, average):
    points, coors = torch.randn(200, 3).to(device), torch.randint(-1, 2, (200, 4)).to(device)
    reduced, voxels = mmcv.DynamicScatter(SIZE, RANGE, average)(points, coors)
    assert_same(voxels, coors[(coors >= 0).all(1)].unique(dim=0))
    members = [points[(coors == voxel).all(1)] for voxel in voxels]
    assert_near(reduced, torch.stack([m.mean(0) if average else m.amax(0) for m in members]), 1e-6)


XYZ = torch.ones(1, 4, 3)


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        (mmcv.ball_query, (2, 1, 4, XYZ, XYZ), "min_radius must be below max_radius"),
        (mmcv.ball_query, (1, 2, 0, XYZ, XYZ), "sample_num must be positive"),
        (mmcv.knn, (2, XYZ, None, True), r"xyz must have shape \(B, 3, N\)"),
        (mmcv.PointsSampler, ([1], ["X-FPS"]), "fps_mod_list must be one of"),
        (mmcv.PointsSampler([1], ["FS"], [4]), (XYZ, None), "must stay below 4"),
        (mmcv.voxelization, (XYZ[0], [1, 0, 1], RANGE, -1), "voxel_size must be three positive"),
        (mmcv.voxelization, (XYZ[0, :, :2], SIZE, RANGE), "3 columns or more"),
        (mmcv.dynamic_scatter, (XYZ[0], XYZ[0].int(), "min"), "reduce_type must be one of"),
        (mmcv.dynamic_scatter, (XYZ[0], XYZ[0].int() << 30), r"fewer than 2\^63 voxels"),
    ],
)
def test_bad_arguments(call, arguments, message):
    with pytest.raises(ValueError, match=message):
        call(*arguments)


@pytest.mark.parametrize("aggregate", ["avg", "max"])
def test_an_aggregate_that_would_be_ignored_is_refused(aggregate):
    features, idx = torch.ones(1, 2, 2, 2), torch.zeros(1, 2, 2).long()
    with pytest.raises(ValueError, match=f"aggregate must be one of 'sum', got '{aggregate}'"):
        mmcv.assign_score_withk(features, features, features, idx, aggregate)
