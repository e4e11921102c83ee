"""The IoU by polygon clipping in rational numbers, and NMS as a plain loop."""

import math
from fractions import Fraction

import torch

import pointops


def corners(box):
    """A box's corners, anticlockwise. They are exact but for the float64 sine and cosine."""
    x, y, _, dx, dy, _, _ = map(Fraction, box)
    cos, sin = Fraction(math.cos(box[6])), Fraction(math.sin(box[6]))
    halves = [(i * dx / 2, j * dy / 2) for i, j in [(1, 1), (-1, 1), (-1, -1), (1, -1)]]
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in halves]


def edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def area(polygon):
    return sum(p[0] * q[1] - p[1] * q[0] for p, q in edges(polygon)) / Fraction(2)


def left_of(polygon, start, end):
    def side(point):
        return area([start, end, point])

    kept = []
    for p, q in edges(polygon):
        of_p, of_q = side(p), side(q)
        if of_p >= 0:
            kept.append(p)
        if of_p * of_q < 0:
            kept.append(tuple(p[i] + (q[i] - p[i]) * of_p / (of_p - of_q) for i in range(2)))
    return kept


def exact_iou(a, b, mode="3d"):
    """The IoU of two boxes, each a list of seven floats with positive sizes."""
    shared = corners(a)
    for edge in edges(corners(b)):
        shared = left_of(shared, *edge)
    (za, ha), (zb, hb) = (
        map(Fraction, (0, 1) if mode == "bev" else (box[2], box[5])) for box in (a, b)
    )
    height = max(min(za + ha / 2, zb + hb / 2) - max(za - ha / 2, zb - hb / 2), 0)
    intersection = area(shared) * height
    return float(intersection / (area(corners(a)) * ha + area(corners(b)) * hb - intersection))


def greedy_nms(boxes, scores, threshold, labels=None, max_keep=None, min_score=None, mode="bev"):
    """The kept boxes of one scene."""
    ious = pointops.box_iou(boxes, boxes, mode=mode)
    suppresses = ious > threshold
    if labels is not None:
        suppresses &= labels[:, None] == labels
    alive = ~ious.diagonal().isnan() & (scores >= (-math.inf if min_score is None else min_score))
    suppresses, alive, kept = suppresses.cpu().numpy(), alive.cpu().numpy(), []
    for box in torch.argsort(-scores.cpu(), stable=True).tolist():
        if alive[box]:
            kept.append(box)
            alive &= ~suppresses[box]
    return kept[:max_keep]
