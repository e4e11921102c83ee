"""Voxelization one point at a time."""

from itertools import pairwise

import numpy as np
import torch


def cells_within_bounds(points, size, low, high):
    """Each point's cell, and whether it has one."""
    counts = np.maximum(np.ceil(np.round((high - low) / size, 6)), 1)
    size, low, high = (numbers.astype(points.dtype) for numbers in (size, low, high))
    cells = np.minimum(np.floor((points - low) / size), counts - 1)
    return cells, ((low <= points) & (points < high)).all(1)


def cells_without_bounds(points, size):
    inside = np.isfinite(points).all(1)
    cells = np.floor(points / size.astype(points.dtype)).astype(np.float64)
    return cells - cells[inside].min(0, initial=np.inf), inside


def voxelize_in_a_loop(
    xyz, voxel_size, bounds=None, offsets=None, max_voxels=None, max_points=None
):
    """coords, inverse, count and, with `max_points`, idx."""
    points = xyz.cpu().to(torch.promote_types(xyz.dtype, torch.float32)).numpy()
    size = np.array(voxel_size)
    with np.errstate(all="ignore"):
        if bounds is None:
            cells, inside = cells_without_bounds(points, size)
        else:
            cells, inside = cells_within_bounds(points, size, *np.reshape(bounds, (2, 3)))

    members = {}
    ranges = pairwise([0, len(xyz)] if offsets is None else offsets.tolist())
    for cloud, (start, end) in enumerate(ranges):
        earlier = len(members)
        for row in start + np.flatnonzero(inside[start:end]):
            key = (cloud, *map(int, cells[row, ::-1]))
            if key in members or max_voxels is None or len(members) - earlier < max_voxels:
                members.setdefault(key, []).append(row)

    inverse = np.full(len(xyz), -1)
    idx = np.full((len(members), max_points or 0), -1)
    for voxel, rows in enumerate(members.values()):
        inverse[rows] = voxel
        idx[voxel, : len(rows)] = rows[: max_points or 0]
    coords, counts = np.reshape(list(members), (-1, 4)), [len(rows) for rows in members.values()]
    results = (coords, inverse, counts, idx)[: 3 if max_points is None else 4]
    return tuple(torch.tensor(result, dtype=torch.int64) for result in results)
