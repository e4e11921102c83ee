"""The overlap of boxes, and non-maximum suppression."""

import torch

import pointops
from support.boxes_reference import greedy_nms

from ._description import Call, Description
from ._draw import assert_within


def crowded_boxes(*count):
    return torch.rand(*count, 7) * torch.tensor([3, 3, 1, 1, 1, 1, 6.3]) + 0.5


def two_sets(batch, size):
    return {"a": crowded_boxes(batch, size), "b": crowded_boxes(batch, min(size + 2, 300))}


def aligned_sets(batch, size):
    a = crowded_boxes(batch, size)
    return {"a": a, "b": a + torch.rand_like(a) * 0.4}


def detections(batch, size):
    return {
        "boxes": crowded_boxes(batch, size),
        "scores": torch.rand(batch, size),
        "labels": torch.randint(2, (batch, size)),
    }


def random_boxes(draw, *count):
    boxes = crowded_boxes(*count) * torch.tensor([draw.choice([1, 10])] * 2 + [1] * 5)
    return draw.coordinates(boxes.round() if draw.chance(0.3) else boxes)


def fuzz_box_iou(draw):
    def check(ious):
        read = [0, 1, 3, 4, 6] if options["mode"] == "bev" else list(range(7))
        bad_a, bad_b = (~boxes[..., read].isfinite().all(-1) for boxes in (a, b))
        bad = bad_a | bad_b if options["aligned"] else bad_a[..., None] | bad_b[..., None, :]
        assert torch.equal(ious.isnan(), bad)
        assert ((ious >= 0) & (ious <= 1) | bad).all()

    options = {"mode": draw.choice(["3d", "bev"]), "aligned": draw.chance(0.3)}
    batch, rows = draw.size(4), draw.size(600)
    a = random_boxes(draw, batch, rows)
    b = random_boxes(draw, draw.choice([batch, 1]), rows if options["aligned"] else draw.size(600))
    return Call({"a": a, "b": b}, options, check)


def fuzz_nms(draw):
    def check(keep, count):
        assert_within(keep, -1, size)
        for scene, kept in enumerate(keep):
            own = {name: value[scene] for name, value in inputs.items()}
            assert kept[: count[scene]].tolist() == greedy_nms(**own, **options)
            assert (kept[count[scene] :] == -1).all()

    size = draw.size(2200)
    batch = draw.size(2 if size > 300 else 5)
    scores = draw.coordinates(torch.randint(50, (batch, size)) / 64)
    inputs = {"boxes": random_boxes(draw, batch, size), "scores": scores}
    if draw.chance(0.5):
        inputs["labels"] = draw.integers(-1, 2, batch, size)
    options = {
        "threshold": draw.choice([0, 0.01, 0.3, 0.7, 1]),
        "max_keep": draw.choice([None, draw.size(1500)]),
        "min_score": draw.choice([None, 0.25]),
        "mode": draw.choice(["3d", "bev"]),
    }
    return Call(inputs, options, check)


OPS = {
    "box_iou": Description(
        pointops.box_iou,
        two_sets,
        fuzz_box_iou,
        trained=("a", "b"),
        grad_tolerance=1e-4,
        variants={"aligned": {"make": aligned_sets, "options": {"mode": "bev", "aligned": True}}},
    ),
    "nms": Description(
        pointops.nms,
        detections,
        fuzz_nms,
        options={"threshold": 0.2, "min_score": 0.1},
        any_float=("scores",),
        same_on_all_devices=True,
        variants={"limited": {"options": {"threshold": 0.2, "max_keep": 9, "mode": "3d"}}},
    ),
}
