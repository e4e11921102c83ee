"""Gathering features by index, and their weighted sums."""

from functools import partial

import torch

import pointops
from support import assert_near, assert_same

from ._description import Call, Description


def groups(batch, size):
    return {"features": torch.randn(batch, size, 4), "idx": torch.randint(-1, size, (batch, 7, 3))}


def weighted_groups(batch, size):
    return groups(batch, size) | {"weight": torch.rand(batch, 7, 3)}


def random_groups(draw):
    batch = [draw.size(5)] if draw.chance(0.5) else []
    features = draw.features(*batch, draw.size(600), draw.size(140))
    idx = draw.integers(-1, features.shape[-2], *batch, draw.size(200), draw.size(35))
    return {"features": features, "idx": idx}


def plain_group(features, idx):
    with_zeros = torch.cat([features, torch.zeros_like(features.sum(-2, keepdim=True))], -2)
    if features.dim() == 2:
        return with_zeros[idx]
    return with_zeros[torch.arange(len(idx))[:, None, None], idx]


def fuzz_group(draw):
    inputs = random_groups(draw)
    return Call(inputs, check=lambda grouped: assert_same(grouped, plain_group(**inputs)))


def fuzz_interpolate(draw):
    def check(result):
        assert not result[(inputs["idx"] < 0).all(-1)].any()
        if draw.tame:
            terms = plain_group(**inputs).double() * weight[..., None]
            assert_near(result, terms.sum(-2), max(1e-5, torch.finfo(result.dtype).eps))

    inputs = random_groups(draw)
    weight = draw.features(*inputs["idx"].shape)
    return Call(inputs | {"weight": weight}, check=check)


gather = partial(
    Description,
    trained=("features",),
    features=("features",),
    any_rank=("idx",),
    integers=("features",),
    second_derivative=True,
)

OPS = {
    "group": gather(pointops.group, groups, fuzz_group, same_on_all_devices=True),
    "interpolate": gather(
        pointops.interpolate,
        weighted_groups,
        fuzz_interpolate,
        trained=("features", "weight"),
        any_rank=(),
        integers=(),
    ),
}
