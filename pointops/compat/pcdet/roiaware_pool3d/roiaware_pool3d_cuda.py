"""The compiled module under `roiaware_pool3d_utils`.

Its caller holds the list of each cell's points, `cell_points` (R, x, y, z, slots): a count, then
that many rising rows of the points. `pointops.roi_grid_pool` makes no such lists, so the pooling
here is done from them in PyTorch, and the host waits.
"""

import math

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.buffers import add, fill
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.checks import check_choice, check_integers
from pointops.compat._shared.detection.tensors import at_least_float32, constant
from pointops.compat.pcdet.ingroup_inds.ingroup_inds_op import ingroup_inds
from pointops.compat.pcdet.roiaware_pool3d import roiaware_pool3d_utils

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]

_MAX, _MEAN = 0, 1


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, out: Tensor) -> int:
    """Fills `out` (B, N) with each point's first box, for the points that have one."""
    first = pointops.points_in_boxes(points, boxes)
    return fill("out", out, first, first >= 0)


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, out: Tensor) -> int:
    """Fills `out` (T, N) with the mask of each box."""
    return fill("out", out, roiaware_pool3d_utils.points_in_boxes_cpu(points, boxes))


@torch.no_grad()
def forward(
    rois: Tensor,
    pts: Tensor,
    features: Tensor,
    argmax: Tensor,
    cell_points: Tensor,
    pooled: Tensor,
    method: int,
) -> int:
    """Fills `cell_points`, the cells of `pooled` that have points, and for a maximum `argmax`."""
    check_shape("rois", rois, "R, 7")
    check_shape("pts", pts, "N, 3")
    check_shape("features", features, f"{len(pts)}, C")
    check_integers("cell_points", cell_points, f"{len(rois)}, x, y, z, slots")
    check_choice("method", method, _MAX, _MEAN)
    *shape, slots = cell_points.shape
    if min(shape[1:]) < 1 or slots < 2:
        raise ValueError(
            f"cell_points must have cells, with 2 slots or more, got {cell_points.shape}"
        )
    size = math.prod(shape)

    cells, rows = _points_in_cells(at_least_float32(rois), at_least_float32(pts), shape[1:])
    ranks = ingroup_inds(cells)
    kept = (ranks < slots - 1).nonzero()[:, 0]
    cells, rows, ranks = cells[kept], rows[kept], ranks[kept]
    lists = cell_points.new_zeros(size, slots)
    lists[cells, ranks + 1] = rows.to(lists.dtype)
    lists[:, 0] = torch.bincount(cells, minlength=size)
    fill("cell_points", cell_points, lists)

    if method == _MEAN:
        values = pointops.scatter_reduce(features[rows], cells, size, "mean")
    else:
        values, winners = pointops.scatter_reduce(
            features[rows], cells, size, "max", return_index=True
        )
        fill("argmax", argmax, torch.nn.functional.pad(rows, (0, 1), value=-1)[winners])
    return fill("pooled", pooled, values, cell_points[..., :1] > 0)


@torch.no_grad()
def backward(
    cell_points: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, method: int
) -> int:
    """Adds the gradient of the features to `grad_in` (N, C)."""
    check_shape("grad_out", grad_out, "R, x, y, z, C")
    check_shape("grad_in", grad_in, f"N, {grad_out.shape[4]}")
    check_choice("method", method, _MAX, _MEAN)
    grad, (points, channels) = grad_out.flatten(0, 3), grad_in.shape
    if method == _MAX:
        rows = argmax.flatten(0, 3).long()
        cells, channel = (rows >= 0).nonzero(as_tuple=True)
        targets = rows[cells, channel] * channels + channel
        sums = pointops.scatter_reduce(
            grad[cells, channel, None], targets, points * channels, "sum"
        )
    else:
        lists = cell_points.flatten(0, 3)
        used = torch.arange(lists.shape[1] - 1, device=lists.device) < lists[:, :1]
        cells, slots = used.nonzero(as_tuple=True)
        sums = pointops.scatter_reduce(
            grad[cells] / lists[cells, :1], lists[cells, slots + 1], points, "sum"
        )
    return add("grad_in", grad_in, sums)


def _points_in_cells(rois: Tensor, pts: Tensor, grid: list[int]) -> tuple[Tensor, Tensor]:
    """For each point in each box, in that order: its cell among those of all boxes, and its row."""
    scenes = rois.new_zeros(len(rois), dtype=torch.int64)
    boxes, rows = pointops.roi_mask(pts[None], rois, scenes).nonzero(as_tuple=True)
    centres, sizes, headings = rois[boxes].split([3, 3, 1], 1)
    x, y, z = (pts[rows] - centres).split(1, 1)
    cos, sin = headings.cos(), headings.sin()
    local = torch.cat([x * cos + y * sin, y * cos - x * sin, z], 1)
    counts = constant(grid, rois)
    places = ((local + sizes / 2) / (sizes / counts)).nan_to_num().clamp(min=0).minimum(counts - 1)
    x, y, z = places.long().unbind(1)
    return ((boxes * grid[0] + x) * grid[1] + y) * grid[2] + z, rows
