"""Neighbours on a voxel grid."""

import math
from functools import partial

import torch

import pointops

from ._description import Call, Description
from ._draw import assert_within

VOXELS = (3, 4, 40)


def voxels(batch, size):
    def points(count):
        cells = torch.stack([torch.randint(n, (count,)) for n in (max(batch, 1), *VOXELS)], 1)
        return cells[:, 1:] + torch.randint(8, (count, 3)) / 8, cells

    (xyz, coords), (new_xyz, new_coords) = points(batch * size), points(batch * (size + 2))
    return {"xyz": xyz, "coords": coords, "new_xyz": new_xyz, "new_coords": new_coords}


def dense_voxels(batch, size):
    made = voxels(batch, size)
    grid = torch.full((batch, *VOXELS), -1)
    cells = (made.pop("coords") * torch.tensor(grid.stride())).sum(1)
    grid.view(-1).scatter_reduce_(0, cells, torch.arange(len(cells)), "amax")
    return made | {"grid": grid}


query = partial(pointops.voxel_query, max_range=(1, 2, 3), radius=2.5, nsample=4)


def sparse_query(xyz, coords, new_xyz, new_coords):
    grid = pointops.VoxelGrid(coords, (70_000, *VOXELS))
    return query(xyz, grid, new_xyz, new_coords, order="nearest")


def fuzz_voxel_query(draw):
    def cells(count, margin):
        axes = [torch.randint(-margin, side + margin, (count,)) for side in sides]
        made = torch.stack([torch.randint(batch, (count,)), *axes], 1)
        return made.int() if draw.chance(0.5) else made

    batch, sides = draw.size(3, 1), [draw.size(most, 1) for most in (5, 12, 140)]
    coords, new_coords = cells(draw.size(5000), 0), cells(draw.size(300), 3)
    inputs = {
        name: draw.coordinates(voxels[:, 1:] + torch.rand(len(voxels), 3))
        for name, voxels in [("xyz", coords), ("new_xyz", new_coords)]
    }
    limits = torch.iinfo(new_coords.dtype)
    far = draw.spoil(new_coords[:, 1:].contiguous(), [limits.min, limits.max, limits.max // 2, -1])
    inputs["new_coords"] = torch.cat([new_coords[:, :1], far], 1)
    dense = draw.chance(0.5)
    inputs["grid"] = (
        draw.integers(-len(coords) - 2, len(coords), batch, *sides) if dense else coords
    )
    options = {
        "max_range": [draw.choice([0, 1, 2, 4, 40, 2**31, 2**63 - 1]) for _ in sides],
        "radius": draw.choice([0, 1, 3, 3, 50, 1e30, math.inf]),
        "nsample": draw.size(140, 1),
        "order": draw.choice(["scan", "nearest"]),
    }

    def function(xyz, grid, new_xyz, new_coords, **options):
        grid = grid if dense else pointops.VoxelGrid(grid, (batch, *sides))
        return pointops.voxel_query(xyz, grid, new_xyz, new_coords, **options)

    def check(idx, count):
        assert_within(count, 0, options["nsample"] + 1)
        assert (idx[count == 0] == -1).all()
        assert_within(idx[count > 0], 0, len(coords))
        assert ((idx == idx[:, :1]) | (torch.arange(idx.shape[1]) < count[:, None])).all()
        offsets = inputs["xyz"].double()[idx[count > 0]] - inputs["new_xyz"][count > 0, None]
        assert offsets.isfinite().all()
        assert (offsets.norm(dim=-1) <= options["radius"] * (1 + 1e-6)).all()

    return Call(inputs, options, check, function)


OPS = {
    "voxel_query": Description(query, dense_voxels, fuzz_voxel_query, same_on_all_devices=True),
    "VoxelGrid": Description(sparse_query, voxels, fuzz=None),  # Fuzzed with voxel_query.
}
