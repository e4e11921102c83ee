"""PointRCNN's and DSVT's boxes, whose frames and angles are not OpenPCDet's."""

import math

import pytest
import torch
from support import assert_near, assert_same
from support.boxes_reference import exact_iou
from support.compiled_calls import floats, ints

from pointops.compat.pointrcnn import iou3d_cuda, roipool3d_cuda


def corner_boxes(count):
    low = torch.rand(count, 2) * 3
    return torch.cat([low, low + 0.5 + torch.rand(count, 2) * 3, torch.randn(count, 1)], 1)


def iou(a, b, turned=True):
    boxes = [
        [(x1 + x2) / 2, (y1 + y2) / 2, 0, x2 - x1, y2 - y1, 1, -angle * turned]
        for x1, y1, x2, y2, angle in (a.tolist(), b.tolist())
    ]
    return exact_iou(*boxes, "bev")


def test_a_positive_angle_turns_clockwise(call):
    rod, out = torch.tensor([[-4, -0.5, 4, 0.5, math.pi / 4]]), floats(1, 2)
    squares = torch.tensor([[1.75, -2.25, 2.25, -1.75, 0], [1.75, 1.75, 2.25, 2.25, 0]])
    call(iou3d_cuda.boxes_overlap_bev_gpu, rod, squares, out)
    assert_near(out, torch.tensor([[0.25, 0]]), 1e-5)


def test_iou(call):
    a, b, out = corner_boxes(5), corner_boxes(4), floats(5, 4)
    call(iou3d_cuda.boxes_iou_bev_gpu, a, b, out)
    assert_near(out, torch.tensor([[iou(one, other) for other in b] for one in a]), 1e-5)


@pytest.mark.parametrize("turned", [True, False])
def test_nms_fills_a_tensor_on_the_cpu(device, turned):
    boxes, kept = corner_boxes(25), []
    for row, box in enumerate(boxes):
        if all(iou(box, boxes[other], turned) <= 0.3 for other in kept):
            kept.append(row)
    nms = iou3d_cuda.nms_gpu if turned else iou3d_cuda.nms_normal_gpu
    for device_id in ([], [0]):
        keep = torch.zeros(25, dtype=torch.int64)
        assert keep[: nms(boxes.to(device), keep, 0.3, *device_id)].tolist() == kept


def inside(points, box):
    x, bottom, z, height, width, length, angle = box.tolist()
    dx, dy, dz = (points - torch.tensor([x, bottom, z])).T
    along = dx * math.cos(angle) - dz * math.sin(angle)
    across = dx * math.sin(angle) + dz * math.cos(angle)
    return (along.abs() < length / 2) & (across.abs() < width / 2) & (dy < 0) & (dy > -height)


def test_pooling_in_the_camera_frame(call):
    points, features = torch.rand(2, 200, 3) * 4, torch.randn(2, 200, 2)
    boxes = torch.rand(2, 6, 7) * 2 + torch.tensor([1, 2, 1, 0.5, 0.5, 1, -1])
    boxes[1, 2, 0] = 50
    masks = torch.stack([torch.stack([inside(points[b], box) for box in boxes[b]]) for b in (0, 1)])
    expected = torch.zeros(2, 6, 16, 5)
    for b, box in masks.any(2).nonzero():
        rows = torch.cat([points[b], features[b]], 1)[masks[b, box]]
        expected[b, box] = rows.repeat(16, 1)[:16]

    pooled, empty = floats(2, 6, 16, 5), ints(2, 6)
    call(roipool3d_cuda.forward, points, boxes, features, pooled, empty)
    assert_same(pooled, expected)
    assert_same(empty, (~masks.any(2)).int())

    results = floats(6, 16, 3), floats(6, 16, 2), ints(6).long()
    call(roipool3d_cuda.roipool3d_cpu, points[1], boxes[1], features[1], *results)
    assert_same(torch.cat(results[:2], 2), expected[1])
    assert_same(results[2], empty[1].long())

    flags = ints(6, 200).long()
    call(roipool3d_cuda.pts_in_boxes3d_cpu, flags, points[1], boxes[1])
    assert_same(flags, masks[1].long())
