"""Weights for `interpolate`, from the results of a neighbour search."""

import torch

import pointops
from support import assert_near

from ._description import Call, Description


def neighbors(batch, size):
    return {"dist": torch.rand(batch, size, 3) + 0.1, "idx": torch.randint(-1, 4, (batch, size, 3))}


def fuzz_weights(draw):
    def check(weights):
        if draw.tame:
            assert not weights[idx < 0].any()
            assert_near(weights.sum(-1), (idx >= 0).any(-1), 1e-5)

    shape = draw.size(5), draw.size(200), draw.size(35)
    dist, idx = draw.points(*shape), draw.integers(-1, 3, *shape)
    return Call({"dist": dist, "idx": idx}, {"power": draw.choice([0.5, 1, 2, 7])}, check)


OPS = {
    "inverse_distance_weights": Description(
        pointops.inverse_distance_weights,
        neighbors,
        fuzz_weights,
        trained=("dist",),
        second_derivative=True,
        has_kernel=False,
    ),
}
