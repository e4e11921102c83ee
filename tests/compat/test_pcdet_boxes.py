"""`pcdet.ops` on boxes, and its two helpers in plain PyTorch."""

import math

import numpy as np
import pytest
import torch
from support import assert_near, assert_same
from support.boxes_reference import exact_iou, greedy_nms

from pointops.compat.pcdet.bev_pool import bev_pool
from pointops.compat.pcdet.ingroup_inds.ingroup_inds_op import ingroup_inds
from pointops.compat.pcdet.iou3d_nms import iou3d_nms_cuda, iou3d_nms_utils
from pointops.compat.pcdet.roiaware_pool3d.roiaware_pool3d_utils import RoIAwarePool3d
from pointops.compat.pcdet.roipoint_pool3d.roipoint_pool3d_utils import RoIPointPool3d


def random_boxes(count, device="cpu"):
    return (torch.rand(count, 7) * 3 + 0.5).to(device)


def exact_ious(a, b, mode):
    return torch.tensor([[exact_iou(p, q, mode) for q in b.tolist()] for p in a.tolist()])


def test_ious_are_exact_and_the_3d_ones_have_gradients(device):
    a, b = random_boxes(5, device).requires_grad_(), random_boxes(5, device)
    volumes = exact_ious(a, b, "3d")
    for call, expected in [
        (iou3d_nms_utils.boxes_iou_bev, exact_ious(a, b, "bev")),
        (iou3d_nms_utils.boxes_iou3d_gpu, volumes),
        (iou3d_nms_utils.paired_boxes_iou3d_gpu, volumes.diagonal()),
        (iou3d_nms_utils.boxes_aligned_iou3d_gpu, volumes.diagonal()[:, None]),
    ]:
        iou = call(boxes_a=a, boxes_b=b)
        assert_near(iou, expected, 1e-5)
        assert iou.requires_grad == (call is not iou3d_nms_utils.boxes_iou_bev)
    leaves = a.detach().double().requires_grad_(), b.double().requires_grad_()
    assert torch.autograd.gradcheck(iou3d_nms_utils.paired_boxes_iou3d_gpu, leaves)


def test_the_data_loaders_iou_takes_numpy_and_has_no_margin():
    a = np.array([[0, 0, 0, 4, 2, 1, 0]], dtype=np.float64)
    b = np.array([[4.005, 0, 0, 4, 2, 1, 0], [1, 0, 0, 2, 2, 1, 0]])[::-1]
    iou = iou3d_nms_utils.boxes_bev_iou_cpu(a, b)
    assert iou.dtype == np.float32
    assert iou.tolist() == [[0.5, 0]]
    assert iou3d_nms_utils.boxes_bev_iou_cpu(a, b[:0]).shape == (1, 0)
    assert_same(iou3d_nms_utils.boxes_bev_iou_cpu(a, torch.tensor(a)), torch.ones(1, 1))


def test_nms(device):
    boxes, scores = random_boxes(60, device), torch.rand(60).to(device)
    scores[3] = math.nan
    config = {"NMS_TYPE": "nms_gpu", "NMS_THRESH": 0.3}
    keep, nothing = iou3d_nms_utils.nms_gpu(boxes, scores, thresh=0.3, **config)
    assert (keep.tolist(), keep.dtype, nothing) == (
        greedy_nms(boxes, scores, 0.3),
        torch.int64,
        None,
    )

    keep, _ = iou3d_nms_utils.nms_gpu(boxes, scores, 0.3, pre_maxsize=10)
    tenth = scores.nan_to_num().topk(10).values[-1]
    assert keep.tolist() == greedy_nms(boxes, scores, 0.3, min_score=tenth)
    for call in (iou3d_nms_utils.nms_gpu, iou3d_nms_utils.nms_normal_gpu):
        everything = call(boxes, scores, 0.3)[0]
        assert_same(call(boxes, scores, 0.3, pre_maxsize=1)[0], everything[:1])
        for best in (None, 50):
            keep, _ = call(boxes, scores, 0.3, pre_maxsize=best, post_max_size=2)
            assert_same(keep, everything[:2])

    upright = boxes * boxes.new_tensor([1, 1, 1, 1, 1, 1, 0])
    keep, _ = iou3d_nms_utils.nms_normal_gpu(boxes, scores, 0.3, **config)
    assert keep.tolist() == greedy_nms(upright, scores, 0.3) != greedy_nms(boxes, scores, 0.3)
    assert iou3d_nms_utils.nms_gpu(boxes[:0], scores[:0], 0.3)[0].shape == (0,)


def test_the_compiled_module_fills_its_arguments(device):
    a = torch.tensor([[0, 0, 0, 4, 2, 1, 0], [0, 0, 9, 4, 2, 1, math.pi / 2]], device=device)
    b = torch.tensor([[1.5, 0, 0, 1, 1, 1, 0], [0, 0, 0, 4, 2, 1, 0]], device=device)
    for call, expected in [
        (iou3d_nms_cuda.boxes_overlap_bev_gpu, [[1, 8], [0, 4]]),
        (iou3d_nms_cuda.boxes_aligned_overlap_bev_gpu, [[1], [4]]),
        (iou3d_nms_cuda.paired_boxes_overlap_bev_gpu, [1, 4]),
        (iou3d_nms_cuda.boxes_iou_bev_gpu, [[1 / 8, 1], [0, 1 / 3]]),
        (iou3d_nms_cuda.boxes_iou_bev_cpu, [[1 / 8, 1], [0, 1 / 3]]),
    ]:
        expected = a.new_tensor(expected)
        out = torch.full_like(expected, -1)
        call(a, b, out)
        assert_near(out, expected, 1e-6)
    keep = torch.zeros(2, dtype=torch.int64)
    assert keep[: iou3d_nms_cuda.nms_gpu(a, keep, 0.5)].tolist() == [0, 1]
    assert keep[: iou3d_nms_cuda.nms_normal_gpu(a, keep, 0.5)].tolist() == [0]


@pytest.mark.parametrize(
    ("method", "pooled", "grad"),
    [("max", [-3, 4, 0, 0], [0, 1, 0, 1]), ("avg", [-3, 3, 0, 0], [0.5, 0.5, 0, 1])],
)
def test_a_cell_pools_one_point_fewer_than_its_cap(device, method, pooled, grad):
    pts = torch.tensor([[x, 0, 0] for x in (1, 1.1, 1.2, -1)], device=device)
    features = torch.tensor([[2.0], [4], [9], [-3]], device=device, requires_grad=True)
    rois = torch.tensor([[x, 0, 0, 4.0, 2, 2, 0] for x in (0, 50)], device=device)
    result = RoIAwarePool3d((2, 1, 1), max_pts_each_voxel=3)(rois, pts, features, method)
    assert result.shape == (2, 2, 1, 1, 1)
    assert result.flatten().tolist() == pooled
    result.sum().backward()
    assert features.grad.flatten().tolist() == grad


@pytest.mark.parametrize("extra", [1.0, [1.0, 0, 0]])
def test_point_pooling_goes_round_a_short_box(device, extra):
    points = torch.zeros(2, 4, 3, device=device)
    points[..., 0] = torch.tensor([[9, 0, 0.75, 1.25], [5, 5, 5, 5]])
    features = torch.arange(1.0, 9, device=device).view(2, 4, 1)
    boxes = torch.tensor([[[x, 0, 0, 1.0, 1, 1, 0] for x in (0, 5)]] * 2, device=device)
    before = boxes.clone()
    pooled, empty = RoIPointPool3d(3, extra)(points, features, boxes)
    assert pooled[..., 3].tolist() == [[[2, 3, 2], [0, 0, 0]], [[0, 0, 0], [5, 6, 7]]]
    assert pooled[..., 0].tolist() == [[[0, 0.75, 0], [0, 0, 0]], [[0, 0, 0], [5, 5, 5]]]
    assert_same(empty, torch.tensor([[0, 1], [1, 0]], device=device).int())
    assert_same(boxes, before)
    assert RoIPointPool3d(3, extra)(points, features, boxes[:, :0])[0].shape == (2, 0, 3, 4)


@pytest.mark.parametrize("count", [0, 200])
def test_bev_pool(device, count):
    feats = torch.randn(count, 6).to(device).requires_grad_()
    h, w, d, batch = (torch.randint(size, (count,)).to(device) for size in (4, 5, 3, 2))
    pooled = bev_pool(feats, torch.stack([h, w, d, batch], 1), 2, torch.tensor(3), 4, 5)
    expected = feats.new_zeros(2, 3, 4, 5, 6).index_put((batch, d, h, w), feats, accumulate=True)
    assert_near(pooled, expected.movedim(4, 1), 1e-6)
    assert pooled.is_contiguous()
    grad = torch.randn_like(pooled)
    assert_same(torch.autograd.grad(pooled, feats, grad)[0], grad[batch, :, d, h, w])


def test_ingroup_inds(device):
    groups = torch.tensor([7, 2, 7, 7, 0, 2], device=device)
    assert_same(ingroup_inds(groups), groups.new_tensor([0, 0, 1, 2, 0, 1]))


BOXES, POINTS = torch.ones(2, 7), torch.ones(2, 3)


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        (iou3d_nms_utils.boxes_iou_bev, (BOXES, POINTS), r"boxes_b must have shape \(M, 7\)"),
        (iou3d_nms_utils.paired_boxes_iou3d_gpu, (BOXES, BOXES[:1]), r"boxes_b .* \(2, 7\)"),
        (iou3d_nms_utils.nms_gpu, (BOXES, torch.ones(3), 0.5, 1), "scores must have shape"),
        (iou3d_nms_cuda.boxes_iou_bev_gpu, (BOXES, BOXES, POINTS), "out must have shape"),
        (RoIAwarePool3d(2), (BOXES, POINTS, POINTS, "sum"), "pool_method must be one of"),
        (RoIAwarePool3d(2, 1), (BOXES, POINTS, POINTS), "max_pts_each_voxel must be 2"),
        (RoIPointPool3d(2, [1, 1]), (POINTS[None], POINTS[None], BOXES[None]), "pool_extra_width"),
        (bev_pool, (POINTS, torch.ones(2, 4).int(), 2, 2, 1, 2), "coords must lie within"),
    ],
)
def test_bad_arguments(call, arguments, message):
    with pytest.raises(ValueError, match=message):
        call(*arguments)
