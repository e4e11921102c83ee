"""The adapters for pointnet2_ops and KNN_CUDA."""

import pytest
import torch
from support import assert_near, assert_same, random_pair
from support.neighbors_reference import search

from pointops.compat import knn_cuda
from pointops.compat.pointnet2 import _ext
from pointops.compat.pointnet2 import pointnet2_modules as modules
from pointops.compat.pointnet2 import pointnet2_utils as utils


def on_the_x_axis(*clouds, device):
    return torch.nn.functional.pad(torch.tensor(clouds, device=device)[..., None], (0, 2))


def plain_group(features, idx):
    return torch.stack([cloud[:, rows] for cloud, rows in zip(features, idx.long(), strict=True)])


def assert_same_with_gradients(actual, expected, *leaves):
    assert actual.is_contiguous()
    assert_near(actual, expected, 1e-6)
    grad = torch.randn_like(expected)
    ours, plain = (torch.autograd.grad(result, leaves, grad) for result in (actual, expected))
    torch.testing.assert_close(ours, plain)


@pytest.mark.parametrize(
    ("cloud", "expected"),
    [
        ([1.0, 2, 9, 4], [0, 2, 3, 1, 0]),
        ([5.0, 0, 6, 0.03], [0, 2, 0, 0, 0]),  # Padding never comes,
        ([0.0, 0, 1, 2], [0, 3, 2, 2, 2]),  # unless it is first.
        ([0.0, 0, 0, 0], [0, 0, 0, 0, 0]),
        ([1.0, 2, 2, 1], [0, 1, 0, 0, 0]),
    ],
)
def test_sampling_skips_the_origin_and_repeats(device, cloud, expected):
    xyz = on_the_x_axis(cloud, device=device).requires_grad_()
    idx = utils.FurthestPointSampling.apply(xyz, 5)
    assert (idx.dtype, idx.tolist()) == (torch.int32, [expected])


def test_ball_query_keeps_the_first_hits_and_repeats_one(device):
    xyz = on_the_x_axis([9.0, 0.9, 1, 0.8, 0.1, 0.2, 9.5], device=device)
    centres = on_the_x_axis([0.0, 10, 50], device=device)
    idx = utils.ball_query(1.0, 3, xyz, centres)
    assert (idx.dtype, idx.tolist()) == (torch.int32, [[[1, 3, 4], [6, 6, 6], [0, 0, 0]]])
    assert_same(_ext.ball_query(centres, xyz, 1.0, 3), idx)


@pytest.mark.parametrize(
    ("group", "shape"), [(utils.gather_operation, (2, 7)), (utils.grouping_operation, (2, 7, 4))]
)
def test_grouping(device, group, shape):
    features = torch.randn(2, 9, 5, device=device).mT.requires_grad_()
    idx = torch.randint(9, shape, device=device, dtype=torch.int32)
    grouped = group(features, idx).mul_(2)  # Callers edit the result in place.
    assert_same_with_gradients(grouped, 2 * plain_group(features, idx), features)
    assert group(features.half(), idx).dtype == torch.float16
    assert group(features[:0], idx[:0]).shape == (0, 5, *shape[1:])
    wide = features.detach().double().requires_grad_()
    assert torch.autograd.gradgradcheck(group, (wide, idx), fast_mode=True, nondet_tol=1e-12)


def test_three_nn_is_unsquared_and_has_no_gradient(device):
    unknown = on_the_x_axis([4.0], device=device).requires_grad_()
    known = on_the_x_axis([1.0, 6], device=device)
    dist, idx = utils.three_nn(unknown, known)
    assert (dist.tolist(), idx.tolist()) == ([[[2, 3, torch.inf]]], [[[1, 0, 0]]])
    assert (idx.dtype, dist.requires_grad) == (torch.int32, False)
    assert _ext.three_nn(unknown, known)[0].tolist() == [[[4, 9, torch.inf]]]


def test_three_interpolate_trains_only_the_features(device):
    features = torch.randn(2, 5, 9, device=device, requires_grad=True)
    weight = torch.rand(2, 7, 3, device=device, requires_grad=True)
    idx = torch.randint(9, (2, 7, 3), device=device, dtype=torch.int32)
    expected = (plain_group(features, idx) * weight[:, None]).sum(3)
    assert_same_with_gradients(utils.three_interpolate(features, idx, weight), expected, features)
    assert not utils.three_interpolate(features.detach(), idx, weight).requires_grad


def test_the_extensions_backward_calls(device):
    features = torch.randn(2, 5, 9, device=device, requires_grad=True)
    idx = torch.randint(9, (2, 7, 3), device=device, dtype=torch.int32)
    for forward, backward, others in [
        (_ext.gather_points, _ext.gather_points_grad, [idx[..., 0]]),
        (_ext.group_points, _ext.group_points_grad, [idx]),
        (_ext.three_interpolate, _ext.three_interpolate_grad, [idx, idx / 9]),
    ]:
        result = forward(features, *others)
        grad = torch.randn_like(result)
        (expected,) = torch.autograd.grad(result, features, grad)
        assert_near(backward(grad, *others, 9), expected, 1e-6)
        sliced = torch.cat([grad, grad], 1)[:, 5:]  # As torch.cat's backward pass gives it.
        assert_near(backward(sliced, *others, 9), expected, 1e-6)
        with pytest.raises(ValueError, match=r"grad must have shape .*got \(2, 5\)"):
            backward(features[..., 0], *others, 9)


def test_query_and_group(device):
    xyz, centres = random_pair(2, 40, 6, device=device)
    features = torch.randn(2, 5, 40, device=device, requires_grad=True)
    idx = utils.ball_query(0.4, 4, xyz, centres)
    offsets = plain_group(xyz.mT, idx) - centres.mT[..., None]
    expected = torch.cat([offsets, plain_group(features, idx)], 1)
    grouper = utils.QueryAndGroup(0.4, 4)
    assert_same_with_gradients(grouper(xyz, centres, features), expected, xyz, centres, features)
    assert_same(grouper(xyz, centres), offsets)
    assert_same(utils.QueryAndGroup(0.4, 4, False)(xyz, centres, features), expected[:, 3:])


def test_group_all():
    xyz, features = torch.rand(2, 9, 3), torch.rand(2, 5, 9)
    assert_same(utils.GroupAll()(xyz, None, features)[:, :, 0], torch.cat([xyz.mT, features], 1))
    assert_same(utils.GroupAll(False)(xyz, None, features)[:, :, 0], features)
    assert_same(utils.GroupAll(False)(xyz, None)[:, :, 0], xyz.mT)


def test_layers_have_the_originals_checkpoint_keys():
    def shapes(layer):
        return {name: tuple(value.shape) for name, value in layer.named_parameters()}

    widths = [[2, 4], [2, 6, 7]]
    assert shapes(modules.PointnetSAModuleMSG(8, [1, 2], [3, 4], widths, bn=False)) == {
        "mlps.0.0.weight": (4, 5, 1, 1),
        "mlps.0.0.bias": (4,),
        "mlps.1.0.weight": (6, 5, 1, 1),
        "mlps.1.0.bias": (6,),
        "mlps.1.2.weight": (7, 6, 1, 1),
        "mlps.1.2.bias": (7,),
    }
    assert widths == [[5, 4], [5, 6, 7]]
    keys = ["0.weight", "1.weight", "1.bias", "3.weight", "4.weight", "4.bias"]
    assert list(shapes(modules.PointnetFPModule([2, 3, 4]))) == [f"mlp.{key}" for key in keys]


def test_set_abstraction_pools_each_ball(device):
    xyz, features = torch.rand(2, 40, 3, device=device), torch.rand(2, 5, 40, device=device)
    centres, pooled = modules.PointnetSAModule([5], 6, 0.4, 4, use_xyz=False)(xyz, features)
    assert_same(centres, plain_group(xyz.mT, utils.furthest_point_sample(xyz, 6)).mT)
    assert_same(pooled, plain_group(features, utils.ball_query(0.4, 4, xyz, centres)).amax(3))
    centres, pooled = modules.PointnetSAModule([5])(xyz, features)
    assert centres is None
    assert_same(pooled, torch.cat([xyz.mT, features], 1).amax(2, keepdim=True))


def test_feature_propagation_weighs_by_inverse_distance(device):
    unknown, known = on_the_x_axis([0.0], device=device), on_the_x_axis([1.0, 2, 4], device=device)
    own, theirs = unknown.new_tensor([[[9]]]), unknown.new_tensor([[[7, 0, 7]]])
    layer = modules.PointnetFPModule([2])
    assert layer(unknown, known, own, theirs).flatten().tolist() == pytest.approx([5, 9])
    assert layer(known, None, None, own).tolist() == [[[9, 9, 9]]]


@pytest.mark.parametrize("is_self", [False, True])
def test_knn_cuda(device, is_self):
    ref, query = random_pair(2, 30, 7, 5, device=device)
    query = ref if is_self else query
    dist, idx = knn_cuda.KNN(4, transpose_mode=True)(ref, query)
    expected = search(query[1].detach(), ref[1].detach(), 4)
    assert_same((dist[1], idx[1]), (expected[0].sqrt(), expected[1]))
    assert not dist.requires_grad
    columns = knn_cuda.KNN(4)(ref.mT.double(), query.mT.double())
    assert_same(columns, (dist.mT, idx.mT))
    assert all(result.is_contiguous() for result in columns)
    assert_same(knn_cuda.knn(ref[0].T, query[0].T, 4), (dist[0].T, idx[0].T))


XYZ, IDX = torch.zeros(2, 5, 3), torch.zeros(2, 4, dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: utils.furthest_point_sample(XYZ.mT, 2), r"xyz must have shape \(B, N, 3\)"),
        (lambda: utils.furthest_point_sample(XYZ[:, :0], 2), "xyz must hold points"),
        (lambda: utils.furthest_point_sample(None, 2), "xyz must be a tensor"),
        (lambda: utils.gather_operation(XYZ, IDX.float()), "idx must be int32 or int64"),
        (lambda: utils.gather_operation(XYZ, IDX[:1]), r"idx must have shape \(2, \.\.\.\)"),
        (lambda: utils.gather_operation(XYZ, IDX + 3), "out of bounds"),
        (lambda: utils.QueryAndGroup(1, 2, False)(XYZ, XYZ), "features must be given"),
        (lambda: modules.PointnetSAModule([3], npoint=4), "radius and nsample"),
        (lambda: modules.PointnetSAModuleMSG(4, [1], [2, 3], [[3]]), "one length"),
        (lambda: knn_cuda.KNN(6, True)(XYZ, XYZ), "k must be at most the 5 points"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()


@pytest.mark.parametrize("channels", [31, 32, 70])
def test_wide_features_are_grouped_and_interpolated(device, channels):
    features = torch.randn(2, channels, 90, device=device, requires_grad=True)
    idx = torch.randint(90, (2, 67, 3), device=device, dtype=torch.int32)
    weight = torch.rand(2, 67, 3, device=device)
    grouped = plain_group(features, idx)
    assert_same_with_gradients(utils.grouping_operation(features, idx), grouped, features)
    expected = (plain_group(features, idx) * weight[:, None]).sum(3)
    assert_same_with_gradients(utils.three_interpolate(features, idx, weight), expected, features)
