"""Voxelization one point at a time."""

from itertools import pairwise

import numpy as np
import torch


def voxelize_in_a_loop(xyz, voxel_size, bounds, offsets=None, max_voxels=None, max_points=None):
    """coords, inverse, count and, with `max_points`, idx."""
    points = xyz.cpu().to(torch.promote_types(xyz.dtype, torch.float32)).numpy()
    low, high, size = np.array(bounds[:3]), np.array(bounds[3:]), np.array(voxel_size)
    with np.errstate(all="ignore"):
        cells = np.floor((points - low.astype(points.dtype)) / size.astype(points.dtype))
    inside = ((cells >= 0) & (cells < np.round((high - low) / size))).all(1)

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
