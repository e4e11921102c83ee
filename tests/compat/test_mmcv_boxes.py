"""mmcv's overlaps, suppression and points in boxes."""

import math

import numpy as np
import pytest
import torch
from support import assert_near, assert_same
from support.boxes_reference import exact_iou, greedy_nms

from pointops.compat import mmcv

BEV = [0, 1, 3, 4, 6]


def random_boxes(count, device):
    return (torch.rand(count, 7) * 3 + 0.5).to(device)


def mirrored(rectangles):
    return rectangles * rectangles.new_tensor([1, 1, 1, 1, -1])


def test_ious(device):
    a, b = random_boxes(4, device), random_boxes(4, device)
    bev, volume = (
        a.new_tensor([[exact_iou(p, q, mode) for q in b.tolist()] for p in a.tolist()])
        for mode in ("bev", "3d")
    )
    flat_a, flat_b = a[:, BEV], b[:, BEV]
    for actual, expected in [
        (mmcv.box_iou_rotated(flat_a, flat_b), bev),
        (mmcv.box_iou_rotated(mirrored(flat_a), mirrored(flat_b), clockwise=False), bev),
        (mmcv.box_iou_rotated(flat_a, flat_b, aligned=True), bev.diagonal()),
        (mmcv.boxes_iou3d(a, b), volume),
        (mmcv.diff_iou_rotated_2d(flat_a[None], flat_b[None]), bev.diagonal()[None]),
        (mmcv.diff_iou_rotated_3d(a[None], b[None]), volume.diagonal()[None]),
    ]:
        assert_near(actual, expected, 1e-5)

    pair = [boxes[None].double().requires_grad_() for boxes in (a, a + 0.2 * torch.rand_like(a))]
    assert torch.autograd.gradcheck(mmcv.diff_iou_rotated_3d, pair)
    assert torch.autograd.gradcheck(mmcv.diff_iou_rotated_2d, [boxes[..., BEV] for boxes in pair])
    assert not mmcv.box_iou_rotated(flat_a.requires_grad_(), flat_b).requires_grad


def test_intersections(device):
    """Half of a box, a tiny box within a huge one, and a box without area."""
    a = [[500, 0, 0, 4, 2, 1, 0], [100, 200, 0, 1, 1, 1, 0.3], [0] * 7]
    a, b = (
        torch.tensor(a, device=device),
        torch.tensor([[0.0, 0, 9, 1e3, 1e3, 1, 0]], device=device),
    )
    assert_near(mmcv.boxes_overlap_bev(a, b), torch.tensor([[4], [1], [0]]), 1e-5)
    iof = torch.tensor([0.5, 1, 0])
    assert_near(mmcv.box_iou_rotated(a[:, BEV], b[:, BEV], "iof"), iof[:, None], 1e-5)
    assert_near(mmcv.box_iou_rotated(a[:, BEV], b[:, BEV].expand(3, 5), "iof", True), iof, 1e-5)


def test_nms_of_rotated_boxes(device):
    boxes, scores = random_boxes(50, device), torch.rand(50).to(device)
    labels, flat = torch.randint(3, (50,)).to(device), boxes[:, BEV]
    expected = greedy_nms(boxes, scores, 0.3)
    assert mmcv.nms3d(boxes, scores, iou_threshold=0.3).tolist() == expected
    upright = boxes * boxes.new_tensor([1, 1, 1, 1, 1, 1, 0])
    assert mmcv.nms3d_normal(boxes, scores, 0.3).tolist() == greedy_nms(upright, scores, 0.3)

    dets, keep = mmcv.nms_rotated(mirrored(flat), scores, 0.3, clockwise=False)
    assert keep.tolist() == expected
    assert_same(dets, torch.cat([mirrored(flat), scores[:, None]], 1)[keep])
    assert mmcv.nms_rotated(flat[:0], scores[:0], 0.3)[1] is None
    _, keep = mmcv.batched_nms(flat, scores, labels, {"type": "nms_rotated", "iou_threshold": 0.3})
    assert keep.tolist() == greedy_nms(boxes, scores, 0.3, labels) != expected
    assert_same(mmcv.nms_rotated(flat, scores, 0.3, labels.float())[1], keep)


# The first two have an IoU of 1/3, or of 1/2 with an offset.
CORNERS, SCORES = [[0.0, 0, 2, 2], [1, 0, 3, 2], [8, 8, 9, 9]], [0.5, 0.75, 0.25]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 0, 2]),
        ({"offset": 1}, [1, 2]),
        ({"score_threshold": 0.25}, [1, 0]),
        ({"max_num": 1}, [1]),
    ],
)
def test_nms_of_upright_boxes(device, options, expected):
    boxes, scores = torch.tensor(CORNERS, device=device), torch.tensor(SCORES, device=device)
    dets, keep = mmcv.nms(boxes, scores, 0.4, **options)
    assert (keep.tolist(), dets.tolist()) == (
        expected,
        [[*CORNERS[i], SCORES[i]] for i in expected],
    )
    arrays = mmcv.nms(np.array(CORNERS), np.array(SCORES), 0.4, **options)
    assert all(isinstance(array, np.ndarray) for array in arrays)
    assert [array.tolist() for array in arrays] == [dets.tolist(), expected]


@pytest.mark.parametrize("offset", [0, 1])
def test_upright_boxes_that_only_touch_are_all_kept(device, dtype, offset):
    pair = torch.tensor([[0.1, 0, 0.2, 1], [0.2, 0, 0.3, 1]], dtype=dtype, device=device)
    assert len(mmcv.nms(pair, torch.ones(2, device=device), 0)[1]) == 2

    lines = (torch.randn(40, dtype=dtype) * 10 ** torch.linspace(-12, 6, 40)).sort().values
    if offset:
        lines = (torch.arange(40) * 2.5).to(dtype)
    low, high = (torch.cartesian_prod(ends, ends) for ends in (lines[:-1], lines[1:] - offset))
    tiles = torch.cat([low, high], 1).to(device)
    assert len(mmcv.nms(tiles, torch.rand(39**2).to(device), 0, offset)[1]) == 39**2


def test_upright_boxes_that_barely_overlap_suppress(device):
    pair = torch.tensor([[0.1, 0, 0.2, 1], [0.2, 0, 0.3, 1]], device=device)
    pair[1, 0] = pair[1, 0].nextafter(pair[0, 0])
    assert len(mmcv.nms(pair, torch.ones(2, device=device), 0)[1]) == 1


def test_batched_nms(device):
    boxes, scores = torch.tensor(CORNERS, device=device), torch.tensor(SCORES, device=device)
    labels, config = torch.tensor([0, 1, 0], device=device), {"iou_threshold": 0.2, "split_thr": 1}

    def halve_scores(boxes, scores, iou_threshold):
        return mmcv.nms(boxes, scores / 2, iou_threshold)

    for cfg, agnostic, expected, scale in [
        (None, True, [1, 0, 2], 1),
        (config, False, [1, 0, 2], 1),
        (config, True, [1, 2], 1),
        (config | {"class_agnostic": True, "max_num": 1}, False, [1], 1),
        (config | {"type": halve_scores, "max_num": 2}, False, [1, 0], 0.5),
        (config | {"type": halve_scores}, True, [1, 2], 0.5),
    ]:
        dets, keep = mmcv.batched_nms(boxes, scores, labels, cfg, agnostic)
        assert keep.tolist() == expected
        assert dets.tolist() == [[*CORNERS[i], SCORES[i] * scale] for i in expected]
    assert config == {"iou_threshold": 0.2, "split_thr": 1}
    assert mmcv.batched_nms(boxes[:0], scores[:0], labels[:0], config)[0].shape == (0, 5)


@pytest.fixture
def scene(device):
    """A point near the top, one below the bottom, one on a side and one on the bottom."""
    points = torch.tensor([[[1, 0, 1.9], [0, 0, -0.5], [2, 0, 1], [0, 0, 0]]], device=device)
    boxes = [[0] * 7, [0, 0, 0, 4, 2, 2, 0], [0, 0, -1, 4, 1, 2, math.pi / 2]]
    return points, torch.tensor([boxes], device=device)


def test_boxes_stand_on_their_z_and_have_no_margin(scene):
    points, boxes = (torch.cat([values, values]) for values in scene)
    boxes[1, :, 0] = 50
    before = boxes.clone()
    first = torch.tensor([[1, 2, -1, 1], [-1] * 4]).int()
    assert_same(mmcv.points_in_boxes_part(points, boxes).cpu(), first)
    mask = torch.tensor([[[0, 1, 0], [0, 0, 1], [0, 0, 0], [0, 1, 1]], [[0] * 3] * 4]).int()
    assert_same(mmcv.points_in_boxes_all(points, boxes).cpu(), mask)
    assert_same(mmcv.points_in_boxes_cpu(points.double(), boxes).cpu(), mask)
    assert_same(boxes, before)


def test_roi_pooling(scene):
    points, boxes = scene
    features = points.new_tensor([[[1], [2], [3], [4]]])
    pooled, empty = mmcv.RoIPointPool3d(3)(points, features, boxes)
    assert pooled[0, ..., 3].tolist() == [[0, 0, 0], [1, 4, 1], [2, 4, 2]]
    assert empty.tolist() == [[1, 0, 0]]
    for layer, expected in [
        (mmcv.RoIAwarePool3d((1, 1, 2)), [2, 4]),
        (mmcv.RoIAwarePool3d(1, mode="avg"), [3]),
        (mmcv.RoIAwarePool3d(1, max_pts_per_voxel=2), [2]),
    ]:
        assert layer(boxes[0, 2:], points[0], features[0]).flatten().tolist() == expected


BOXES = torch.ones(2, 7)


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        (mmcv.box_iou_rotated, (BOXES, BOXES), r"bboxes1 must have shape \(N, 5\)"),
        (mmcv.box_iou_rotated, (BOXES, BOXES, "giou"), "mode must be one of"),
        (mmcv.diff_iou_rotated_3d, (BOXES[None], BOXES[None, :1]), "box3d2 must have shape"),
        (mmcv.nms, (BOXES[:, :4], BOXES[:, 0], 0.5, 2), "offset must be one of"),
        (mmcv.points_in_boxes_all, (BOXES[None, :, :3], BOXES), "boxes must have shape"),
        (mmcv.RoIAwarePool3d, (2, 128, "sum"), "mode must be one of"),
    ],
)
def test_bad_arguments(call, arguments, message):
    with pytest.raises(ValueError, match=message):
        call(*arguments)
