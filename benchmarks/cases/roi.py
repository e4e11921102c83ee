"""ROI cases, beside a broadcast mask and a batched matrix product."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import pointops
from benchmarks.data import Data, shuffled
from benchmarks.measure import Case, plain_and_compiled, with_backward
from benchmarks.scenes import SCENES, roi_scene


def plain_mask(xyz: Tensor, boxes: Tensor) -> Tensor:
    """(B, T, N) for boxes (B, T, 7)."""
    x, y, z, dx, dy, dz, heading = boxes[..., None].unbind(2)
    x, y, z = (xyz[:, None, :, axis] - centre for axis, centre in enumerate((x, y, z)))
    along = (x * heading.cos() + y * heading.sin()).abs() < dx / 2 + 1e-5
    across = (y * heading.cos() - x * heading.sin()).abs() < dy / 2 + 1e-5
    return along & across & (z.abs() <= dz / 2)


def plain_mean(features: Tensor, mask: Tensor) -> Tensor:
    return torch.bmm(mask.float(), features) / mask.sum(2, keepdim=True).clamp(min=1)


def plain_pool(features: Tensor, xyz: Tensor, boxes: Tensor) -> Tensor:
    return plain_mean(features, plain_mask(xyz, boxes)).flatten(0, 1)


def plain_first(xyz: Tensor, boxes: Tensor) -> Tensor:
    inside, first = plain_mask(xyz, boxes).max(1)
    return torch.where(inside, first, -1)


def make_case(op: str, data: Data, device: str, points: int, count: int, shuffle: bool) -> Case:
    xyz, features, boxes, indices = (t.to(device) for t in roi_scene(data, points, count))
    xyz = shuffled(xyz) if shuffle else xyz
    by_scene = boxes.view(SCENES, count, 7)
    if op == "roi_mask":
        return Case.beside(
            partial(pointops.roi_mask, xyz, boxes, indices), plain_mask, xyz, by_scene
        )
    if op == "points_in_boxes":
        return Case.beside(
            partial(pointops.points_in_boxes, xyz, by_scene), plain_first, xyz, by_scene
        )
    if op == "roi_avg_pool":
        mask = pointops.roi_mask(xyz, boxes, indices)
        ours = partial(pointops.roi_avg_pool, features, mask, indices)
        return Case.beside(ours, plain_mean, features, mask.view(SCENES, count, points))
    grad = torch.ones(len(boxes), features.shape[2], device=device)
    peers = {
        name: with_backward(partial(pool, xyz=xyz, boxes=by_scene), features, grad=grad)
        for name, pool in plain_and_compiled(plain_pool).items()
    }
    ours = partial(pointops.roi_pool, xyz, boxes=boxes, batch_indices=indices)
    return Case(with_backward(ours, features, grad=grad), peers)


def grid_case(data: Data, reduce: str, device: str) -> Case:
    xyz, features, boxes, indices = (t.to(device) for t in roi_scene(data, 16384, 128))
    xyz, features = shuffled(xyz), features[..., :16].contiguous()
    pool = partial(
        pointops.roi_grid_pool, xyz, boxes=boxes, batch_indices=indices, grid=12, reduce=reduce
    )
    return Case(with_backward(pool, features, grad=torch.ones_like(pool(features))))


def points_case(data: Data, device: str) -> Case:
    xyz, features, boxes, indices = (t.to(device) for t in roi_scene(data, 16384, 128))
    xyz, rows = shuffled(xyz), features.flatten(0, 1)
    return Case(lambda: pointops.group(rows, pointops.roi_points(xyz, boxes, indices, 512).idx))


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    small, large = (16384, 128), (60000, 512)
    usual = large if device == "cuda" else small
    rows = [("roi_pool and backward", size) for size in dict.fromkeys([small, usual])]
    rows += [(op, usual) for op in ("roi_mask", "roi_avg_pool", "points_in_boxes")]
    for op, (points, boxes) in rows:
        name = f"{op}, {SCENES} x {points} points, {boxes} boxes each"
        yield name, partial(make_case, op, data, device, points, boxes, False)
        if (points, boxes) == usual and op != "roi_avg_pool":
            yield f"{name}, shuffled", partial(make_case, op, data, device, points, boxes, True)
    for reduce in ("max", "mean"):
        name = f"roi_grid_pool and backward, {reduce}, 12^3 cells, 16 channels"
        yield name, partial(grid_case, data, reduce, device)
    yield "roi_points and group, 512 points, 128 channels", partial(points_case, data, device)
