"""Points in rotated boxes, and pooling over them."""

from functools import partial

import torch

import pointops
from pointops.compat import pointnet2

from ._description import Call, Description
from ._draw import assert_within


def boxes_in_the_unit_cube(*count):
    return torch.rand(*count, 7) * torch.tensor([1, 1, 1, 1, 1, 1, 6.3]) + 0.2


def scenes(*names):
    def make(batch, size):
        regions = 2 * batch + 1 if batch else 0
        made = {
            "xyz": torch.rand(batch, size, 3) + 0.2,
            "features": torch.randn(batch, size, 4),
            "boxes": boxes_in_the_unit_cube(regions),
            "mask": torch.rand(regions, size) < 0.3,
        }
        indices = torch.randint(max(batch, 1), (regions,))
        return {name: made[name] for name in names} | {"batch_indices": indices}

    return make


def boxes_by_scene(batch, size):
    return {"xyz": torch.rand(batch, size, 3), "boxes": boxes_in_the_unit_cube(batch, 9)}


def random_boxes(draw, *count):
    return draw.coordinates(torch.rand(*count, 7) * draw.choice([0.3, 1, 7]))


def random_scenes(draw, *names):
    batch, points = draw.size(5), draw.size(9000)
    regions = draw.size(1100 if points < 1100 else 70) if batch else 0
    mask = torch.rand(regions, points) < draw.choice([0.01, 0.5, 1])
    made = {
        "xyz": draw.points(batch, points, 3),
        "features": draw.features(batch, points, draw.size(300 if points < 300 else 20)),
        "boxes": random_boxes(draw, regions),
        "mask": mask if draw.chance(0.5) else mask.byte() * draw.choice([1, 2, 128, 255]),
    }
    return {name: made[name] for name in names} | {
        "batch_indices": draw.integers(0, batch, regions)
    }


def fuzz_roi_mask(draw):
    def check(mask):
        assert not (mask & ~inputs["xyz"].isfinite().all(-1)[inputs["batch_indices"]]).any()
        assert_within(mask.view(torch.uint8), 0, 2)

    def as_in_pointnet2(xyz, boxes, batch_indices):
        return pointnet2.roi_mask(boxes, batch_indices, xyz).view(torch.bool)

    inputs = random_scenes(draw, "xyz", "boxes")
    return Call(inputs, check=check, function=as_in_pointnet2 if draw.chance(0.3) else None)


def fuzz_points_in_boxes(draw):
    def check(first):
        assert_within(first, -1, count)
        assert (first[~xyz.isfinite().all(-1)] == -1).all()

    xyz, count = draw.points(draw.size(5), draw.size(9000), 3), draw.size(300)
    return Call({"xyz": xyz, "boxes": random_boxes(draw, len(xyz), count)}, check=check)


def check_empty_regions(mask, pooled):
    assert not pooled[~mask.bool().any(1)].any()


def fuzz_roi_avg_pool(draw):
    inputs = random_scenes(draw, "features", "mask")
    return Call(inputs, check=partial(check_empty_regions, inputs["mask"]))


def fuzz_roi_pool(draw):
    inputs = random_scenes(draw, "xyz", "features", "boxes")
    mask = pointops.roi_mask(inputs["xyz"], inputs["boxes"], inputs["batch_indices"])
    options = {"reduce": draw.choice(["mean", "sum", "max"])}
    return Call(inputs, options, partial(check_empty_regions, mask))


def fuzz_roi_grid_pool(draw):
    inputs = random_scenes(draw, "xyz", "features", "boxes")
    inputs["features"] = inputs["features"][..., :40]
    mask = pointops.roi_mask(inputs["xyz"], inputs["boxes"], inputs["batch_indices"])
    options = {
        "grid": [draw.size(4 if len(mask) > 70 else 12, 1) for _ in range(3)],
        "reduce": draw.choice(["mean", "sum", "max"]),
        "max_points": draw.choice([None, draw.size(2000, 1)]),
    }
    return Call(inputs, options, partial(check_empty_regions, mask))


def fuzz_roi_points(draw):
    def check(idx, count):
        mask = pointops.roi_mask(**inputs)
        regions, points = (mask & (mask.cumsum(1) <= max_points)).nonzero().T
        assert torch.equal(idx >= 0, torch.arange(max_points) < count[:, None])
        assert torch.equal(idx[idx >= 0], inputs["batch_indices"][regions] * mask.shape[1] + points)

    inputs, max_points = random_scenes(draw, "xyz", "boxes"), draw.size(700, 1)
    return Call(inputs, {"max_points": max_points}, check)


pooling = partial(Description, trained=("features",), features=("features",))

OPS = {
    "roi_mask": Description(pointops.roi_mask, scenes("xyz", "boxes"), fuzz_roi_mask),
    "points_in_boxes": Description(pointops.points_in_boxes, boxes_by_scene, fuzz_points_in_boxes),
    "roi_points": Description(
        pointops.roi_points, scenes("xyz", "boxes"), fuzz_roi_points, options={"max_points": 9}
    ),
    "roi_grid_pool": pooling(
        pointops.roi_grid_pool,
        scenes("xyz", "features", "boxes"),
        fuzz_roi_grid_pool,
        options={"grid": (2, 1, 2)},
        variants={"mean": {"options": {"grid": (1, 2, 1), "reduce": "mean", "max_points": 3}}},
    ),
    "roi_avg_pool": pooling(pointops.roi_avg_pool, scenes("features", "mask"), fuzz_roi_avg_pool),
    "roi_pool": pooling(
        pointops.roi_pool,
        scenes("features", "xyz", "boxes"),
        fuzz_roi_pool,
        variants={
            "max": {"make": scenes("xyz", "features", "boxes"), "options": {"reduce": "max"}}
        },
    ),
}
