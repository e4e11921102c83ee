"""The rotated IoU of KITTI's evaluation."""

from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.boxes_reference import exact_iou

from pointops.compat import install
from pointops.compat.kitti import rotate_iou_gpu_eval


def test_each_criterion():
    rng = np.random.default_rng(0)
    a, b = (rng.uniform([0, 0, 1, 1, -4], [3, 3, 4, 2, 4], (count, 5)) for count in (4, 6))
    b[0] = a[0]
    upright = [[[x, y, 0, dx, dy, 1, -angle] for x, y, dx, dy, angle in side] for side in (a, b)]
    iou = np.array([[float(exact_iou(p, q, "bev")) for q in upright[1]] for p in upright[0]])
    area_a, area_b = a[:, 2:3] * a[:, 3:4], b[:, 2] * b[:, 3]
    shared = iou * (area_a + area_b) / (1 + iou)
    for criterion, want in {-1: iou, 0: shared / area_b, 1: shared / area_a, 2: shared}.items():
        got = rotate_iou_gpu_eval(a, b, criterion)
        assert_allclose(got, want.astype(np.float32), atol=1e-6, strict=True)


def test_a_positive_angle_is_clockwise():
    plank = np.array([[0, 0, 10, 1, np.pi / 4]])
    below_and_above = np.array([[2, -2, 0.5, 0.5, 0], [2, 2, 0.5, 0.5, 0]])
    assert_allclose(rotate_iou_gpu_eval(plank, below_and_above, 0), [[1, 0]], atol=1e-6)


def test_no_boxes_empty_boxes_and_wrong_ones():
    assert rotate_iou_gpu_eval(np.ones((0, 5)), np.ones((3, 5))).shape == (0, 3)
    assert rotate_iou_gpu_eval(np.zeros((1, 5)), np.zeros((1, 5))).tolist() == [[0]]
    with pytest.raises(ValueError, match=r"query_boxes must have shape \(N, 5\)"):
        rotate_iou_gpu_eval(np.ones((1, 5)), np.ones((1, 7)))


def test_the_upstreams_file_never_runs(checkout):
    checkout.publish({"own/kitti_object_eval_python/rotate_iou.py": "raise SystemExit"})
    install()
    served = import_module("own.kitti_object_eval_python.rotate_iou")
    assert served.rotate_iou_gpu_eval is rotate_iou_gpu_eval
