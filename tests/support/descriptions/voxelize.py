"""Voxelization."""

import torch

import pointops
from support import assert_same
from support.voxelize_reference import voxelize_in_a_loop

from ._description import Call, Description


def tensors_of_voxelize(**arguments):
    return tuple(part for part in pointops.voxelize(**arguments) if isinstance(part, torch.Tensor))


def offsets_for(sizes):
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])


def packed_points(batch, size):
    offsets = offsets_for(torch.randint(size // 2, size + 1, (batch,)))
    return {"xyz": torch.randint(70, (int(offsets[-1]), 3)) / 64, "offsets": offsets}


def fuzz_voxelize(draw):
    def check(*results):
        assert_same(results, voxelize_in_a_loop(**inputs, **options))

    offsets = offsets_for(torch.tensor([draw.size(2500) for _ in range(draw.size(4))]).long())
    inputs = {"xyz": draw.points(int(offsets[-1]), 3)}
    if draw.chance(0.7):
        inputs["offsets"] = offsets.int() if draw.chance(0.5) else offsets
    options = {
        "voxel_size": [draw.choice([1e-5, 0.05, 0.1, 0.25, 1]) for _ in range(3)],
        "bounds": [draw.choice([-1, 0, 0.1]) for _ in range(3)] + [draw.choice([0.9, 4])] * 3,
        "max_voxels": draw.choice([None, draw.size(2000)]),
        "max_points": draw.choice([None, draw.size(40, 1)]),
    }
    return Call(inputs, options, check)


OPS = {
    "voxelize": Description(
        tensors_of_voxelize,
        packed_points,
        fuzz_voxelize,
        options={"voxel_size": (0.25, 0.5, 0.125), "bounds": (0, 0, 0, 1, 1, 1), "max_points": 3},
        same_on_all_devices=True,
        compiles=False,
    )
}
