import math

import pytest
import torch
from support import assert_same
from support.boxes_reference import greedy_nms
from support.descriptions.boxes import crowded_boxes

from pointops import box_iou, nms


def in_a_row(xs, device="cpu"):
    boxes = torch.tensor([0.0, 0, 0, 4, 2, 1, 0], device=device).repeat(len(xs), 1)
    boxes[:, 0] = torch.as_tensor(xs)
    return boxes


def assert_is_greedy(boxes, scores, threshold, **options):
    keep, count = nms(boxes, scores, threshold, **options)
    expected = greedy_nms(boxes, scores, threshold, **options)
    assert count == len(expected)
    assert keep.tolist() == expected + [-1] * (len(keep) - len(expected))


@pytest.mark.parametrize("size", [1, 31, 33, 129, 257, 1023, 1024, 1025, 3100])
@pytest.mark.parametrize("threshold", [0, 0.3, 0.8])
def test_keeps_what_a_greedy_loop_keeps(backend, dtype, size, threshold):
    boxes = (crowded_boxes(size) * torch.tensor([4, 4, 1, 1, 1, 1, 1])).to(backend, dtype)
    scores = torch.randint(500, (size,)).to(backend, dtype)
    assert_is_greedy(boxes, scores, threshold)
    labels = torch.randint(3, (size,), device=backend) << 40
    options = {"labels": labels, "max_keep": size // 2 + 1, "min_score": 20, "mode": "3d"}
    assert_is_greedy(boxes, scores, threshold, **options)


def test_a_chain_keeps_every_other_box(backend):
    """Each decision depends on the one before."""
    scores = -torch.arange(2500.0, device=backend)
    keep, count = nms(in_a_row(-3 * scores, backend), scores, 0.1)
    assert keep[:count].tolist() == list(range(0, 2500, 2))


def test_an_iou_equal_to_the_threshold_is_kept(backend):
    for pair in crowded_boxes(30, 2).to(backend) * torch.tensor(
        [0.1] * 3 + [1] * 4, device=backend
    ):
        iou, scores = box_iou(pair[:1], pair[1:], mode="bev"), torch.rand(2, device=backend)
        assert nms(pair, scores, iou.item()).count == 2
        assert nms(pair, scores, iou.nextafter(iou * 0).item()).count == 1


def test_odd_scores_and_boxes(backend):
    boxes = in_a_row([0, 0, 0, 10, 20, 20, 30, 40], backend)
    boxes[1, 6], boxes[4, 3], boxes[7, 2] = math.inf, 0, math.nan
    scores = torch.tensor([math.nan, 9, -0.0, 0, 5, 4, -math.inf, math.inf], device=backend)
    assert nms(boxes, scores, 0.5).keep.tolist() == [7, 4, 5, 2, 3, 6, -1, -1]
    assert nms(boxes, scores, 0.5, min_score=4, mode="3d", max_keep=3).keep.tolist() == [4, 5, -1]
    assert nms(boxes, scores, 0.5, max_keep=0).count == 0


@pytest.mark.slow
@pytest.mark.parametrize("size", [2**15, 2**15 + 1])
def test_ties_go_by_index_on_both_sides_of_the_switch_to_a_sort(device, size):
    scores = torch.tensor([math.nan, -math.inf, -0.0, 0, 1, math.inf])[torch.randint(6, (size,))]
    keep, count = nms(in_a_row(torch.arange(size) * 5, device), scores.to(device), 0.5)
    order = scores.argsort(descending=True, stable=True)
    assert keep[:count].tolist() == order[~scores[order].isnan()].tolist()
    assert (keep[count:] == -1).all()


def test_200000_boxes_in_linear_memory(device):
    """Each of 20,000 places has ten boxes, of which the best stays."""
    boxes = in_a_row(torch.arange(200_000) // 10 * 5.0 + torch.rand(200_000) / 2, device)
    scores = torch.randperm(200_000, device=device).float()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    keep, count = nms(boxes, scores, 0.5)
    if device == "cuda":
        assert torch.cuda.max_memory_allocated() - before < 300 * len(boxes)
    assert_same(scores[keep[:count]], scores.view(-1, 10).amax(1).sort(descending=True).values)


def test_many_kept_boxes_are_searched_through_an_index(device, dtype):
    """Groups of ten boxes lie apart, so each keeps what it would keep as a scene of its own."""
    groups = 2, 100 * 100
    boxes = crowded_boxes(*groups, 10).to(dtype)
    boxes[..., :2] += torch.cartesian_prod(*[torch.arange(100.0) * 40] * 2)[:, None]
    boxes[0, ::50, 0, 0], boxes[0, ::70, 1, 3] = math.nan, 0
    boxes, scores = boxes.to(device), torch.rand(*groups, 10).to(device)
    alone = nms(boxes.flatten(0, 1), scores.flatten(0, 1), 0.02).keep.view(*groups, 10)
    expected = alone.where(alone < 0, alone + 10 * torch.arange(groups[1], device=device)[:, None])
    keep, count = nms(boxes.flatten(1, 2), scores.flatten(1), 0.02)
    assert 36_000 < count.min() <= count.max() < 60_000
    assert_same(keep.sort().values, expected.flatten(1).sort().values)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_scores_of_any_floating_type(backend, dtype, kind):
    boxes = in_a_row([0, 0, 10, 20], backend).to(dtype)
    step = torch.finfo(kind).eps
    scores = torch.tensor([1, 1 + step, 0.75, 0.75 - step], dtype=kind, device=backend)
    assert nms(boxes, scores, 0.5, min_score=0.75).keep.tolist() == [1, 2, -1, -1]


def test_a_float32_score_equals_the_same_min_score(backend, dtype):
    scores = torch.tensor([0.7], device=backend)
    assert nms(in_a_row([0], backend).to(dtype), scores, 0.5, min_score=0.7).count == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": -0.1}, "threshold must be 0 or more"),
        ({"threshold": math.nan}, "threshold must be 0 or more"),
        ({"max_keep": -1}, "max_keep must lie in"),
        ({"max_keep": 10**12}, "max_keep must lie in"),
        ({"max_keep": 10**30}, "max_keep must fit in 64 bits"),
        ({"min_score": math.nan}, "min_score must be a number"),
        ({"mode": "2d"}, "mode must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        nms(in_a_row([0, 1]), torch.ones(2), **{"threshold": 0.5} | options)
